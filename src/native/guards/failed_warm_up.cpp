#include "guards/failed_warm_up.h"

#include <poll.h>
#include <signal.h>

#include <cerrno>

namespace tb {
namespace {

constexpr int kPauseMilliseconds = 100;

void pause_thread(int) {
  const int saved = errno;
  poll(nullptr, 0, kPauseMilliseconds);
  errno = saved;
}

// Zero if the program uses every real-time signal itself.
int claim_signal() {
  for (int number = SIGRTMAX - 1; number > SIGRTMIN; --number) {
    struct sigaction action = {};
    if (sigaction(number, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action.sa_handler = pause_thread;
    action.sa_flags = SA_RESTART;
    if (sigaction(number, &action, nullptr) == 0) return number;
  }
  return 0;
}

}  // namespace

void WarmUpGuard::before_response(bool is_error) noexcept {
  if (is_error) has_failed_ = true;
  if (!has_failed_) return;
  static const int number = claim_signal();
  if (number) pthread_kill(loader_, number);
}

}  // namespace tb

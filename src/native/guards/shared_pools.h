// Defect: a failed start destroys the memory pools of all servers, and the next ensemble crashes.
// Releases: all.
// Test: test_servers_stop_and_fail_to_start_under_the_ensemble_of_another
#pragma once

#include "tritonserver_handles.h"

namespace tb {

// Only a start creates the pools again. This server is empty, and must live as long as the others.
inline TRITONSERVER_Server* start_pool_keeper() {
  TRITONSERVER_ServerOptions* options = nullptr;
  check(c::ServerOptionsNew(&options));
  const auto owner = own(options);
  check(c::ServerOptionsSetModelRepositoryPath(options, "/"));
  check(c::ServerOptionsSetModelControlMode(options, TRITONSERVER_MODEL_CONTROL_EXPLICIT));
  check(c::ServerOptionsSetPinnedMemoryPoolByteSize(options, 0));
  check(c::ServerOptionsSetMetrics(options, false));
  check(c::ServerOptionsSetExitOnError(options, false));
  if (c::ServerOptionsSetEnablePeerAccess.is_available()) {
    check(c::ServerOptionsSetEnablePeerAccess(options, false));
  }
  TRITONSERVER_Server* server = nullptr;
  check(c::ServerNew(&server, options));
  check(c::ServerStop(server));
  return server;
}

}  // namespace tb

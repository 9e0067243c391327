#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "tritonclock.h"

struct TRITONCLOCK_Reading {
  int64_t value;
};

typedef struct {
  TRITONCLOCK_Event event;
  double outcome;
  TRITONSERVER_Error* error;
  pthread_t thread;
} Firing;

static TRITONCLOCK_VisitFn_t visit;
static TRITONCLOCK_AlarmFn_t alarm_rings;
static TRITONCLOCK_TickFn_t tick;
static TRITONCLOCK_EndFn_t end;
static TRITONCLOCK_LogFn_t log_line;
static void *visit_userp, *alarm_userp, *watch_userp, *log_userp;
static atomic_uint deleted_readings;
static Firing* endless;

void TRITONCLOCK_ReadingDelete(TRITONCLOCK_Reading* reading) {
  free(reading);
  ++deleted_readings;
}

int64_t TRITONCLOCK_ReadingValue(TRITONCLOCK_Reading* reading) { return reading->value; }

uint32_t TRITONCLOCK_DeletedReadings(void) { return deleted_readings; }

static void* fire(void* argument) {
  Firing* firing = argument;
  TRITONCLOCK_Reading reading = {42};
  switch (firing->event) {
    case TRITONCLOCK_EVENT_VISIT:
      firing->outcome = visit((const int64_t[]){1, -2, 3}, 3, visit_userp);
      break;
    case TRITONCLOCK_EVENT_ALARM:
      alarm_rings(&reading, alarm_userp);
      break;
    case TRITONCLOCK_EVENT_TICK:
      firing->outcome = 1.5;
      firing->error = tick(watch_userp, &firing->outcome);
      break;
    case TRITONCLOCK_EVENT_END: {
      TRITONCLOCK_Reading* given = malloc(sizeof reading);
      *given = reading;
      end(given, watch_userp);
      break;
    }
    case TRITONCLOCK_EVENT_LOG:
      log_line(firing->event, NULL, -7, UINT64_MAX, "h\xc3\xa9ron \xff", log_userp);
  }
  return NULL;
}

TRITONSERVER_Error* TRITONCLOCK_Fire(TRITONCLOCK_Event event, double* outcome) {
  Firing firing = {.event = event};
  pthread_create(&firing.thread, NULL, fire, &firing);
  pthread_join(firing.thread, NULL);
  *outcome = firing.outcome;
  return firing.error;
}

static void* fire_endlessly(void* firing) {
  for (;;) {
    fire(firing);
    if (endless->error) TRITONSERVER_ErrorDelete(endless->error);
  }
  return NULL;
}

void TRITONCLOCK_KeepFiring(TRITONCLOCK_Event event) {
  endless = calloc(1, sizeof *endless);
  endless->event = event;
  pthread_create(&endless->thread, NULL, fire_endlessly, endless);
  pthread_detach(endless->thread);
}

__attribute__((destructor)) static void fire_last(void) {
  if (!endless) return;
  Firing firing = {.event = endless->event};
  fire(&firing);
  printf("unloaded: %s\n", firing.error ? TRITONSERVER_ErrorMessage(firing.error) : "no error");
}

void TRITONCLOCK_Visit(uint32_t threads, TRITONCLOCK_VisitFn_t visit_fn, void* userp,
                       uint32_t* approvals) {
  visit = visit_fn;
  visit_userp = userp;
  Firing* firings = calloc(threads, sizeof *firings);
  for (uint32_t i = 0; i < threads; ++i) {
    firings[i].event = TRITONCLOCK_EVENT_VISIT;
    pthread_create(&firings[i].thread, NULL, fire, &firings[i]);
  }
  *approvals = 0;
  for (uint32_t i = 0; i < threads; ++i) {
    pthread_join(firings[i].thread, NULL);
    *approvals += firings[i].outcome;
  }
  free(firings);
}

TRITONSERVER_Error* TRITONCLOCK_SetAlarm(int32_t delay, TRITONCLOCK_AlarmFn_t alarm_fn,
                                         void* userp) {
  alarm_rings = alarm_fn;
  alarm_userp = userp;
  return delay < 0 ? TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_INVALID_ARG, "in the past") : NULL;
}

void TRITONCLOCK_Watch(TRITONCLOCK_TickFn_t tick_fn, TRITONCLOCK_EndFn_t end_fn, void* userp) {
  tick = tick_fn;
  end = end_fn;
  watch_userp = userp;
}

TRITONSERVER_Error* TRITONCLOCK_SetLogCallback(TRITONCLOCK_LogFn_t log_fn, void* userp) {
  log_line = log_fn;
  log_userp = userp;
  return NULL;
}

// An invented interface in Triton's style, with callbacks of every scope.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "triton/core/tritonserver.h"

#define TRITONCLOCK_API_VERSION_MAJOR 1
#define TRITONCLOCK_API_VERSION_MINOR 0

typedef struct TRITONCLOCK_Reading TRITONCLOCK_Reading;
void TRITONCLOCK_ReadingDelete(TRITONCLOCK_Reading* reading);
int64_t TRITONCLOCK_ReadingValue(TRITONCLOCK_Reading* reading);
uint32_t TRITONCLOCK_DeletedReadings(void);

typedef enum {
  TRITONCLOCK_EVENT_VISIT,
  TRITONCLOCK_EVENT_ALARM,
  TRITONCLOCK_EVENT_TICK,
  TRITONCLOCK_EVENT_END,
  TRITONCLOCK_EVENT_LOG
} TRITONCLOCK_Event;

// Calls the latest callback of this kind on a new thread, whether or not its scope has ended.
// `outcome` is what it answered.
TRITONSERVER_Error* TRITONCLOCK_Fire(TRITONCLOCK_Event event, double* outcome);
// Starts a thread that does so without pause, and does so once more when the library is unloaded.
void TRITONCLOCK_KeepFiring(TRITONCLOCK_Event event);

// Called by `threads` threads at once, before this returns.
typedef bool (*TRITONCLOCK_VisitFn_t)(const int64_t* marks, size_t count, void* userp);
void TRITONCLOCK_Visit(uint32_t threads, TRITONCLOCK_VisitFn_t visit_fn, void* userp,
                       uint32_t* approvals);

// Called once, with a reading that it borrows. A negative delay fails, but is still remembered.
typedef void (*TRITONCLOCK_AlarmFn_t)(TRITONCLOCK_Reading* reading, void* userp);
TRITONSERVER_Error* TRITONCLOCK_SetAlarm(int32_t delay, TRITONCLOCK_AlarmFn_t alarm_fn,
                                         void* userp);

// tick_fn is called until end_fn is, which owns its reading.
typedef TRITONSERVER_Error* (*TRITONCLOCK_TickFn_t)(void* userp, double* rate);
typedef void (*TRITONCLOCK_EndFn_t)(TRITONCLOCK_Reading* reading, void* userp);
void TRITONCLOCK_Watch(TRITONCLOCK_TickFn_t tick_fn, TRITONCLOCK_EndFn_t end_fn, void* userp);

// These two have no rule: `--accept` has to write it.
typedef void (*TRITONCLOCK_LogFn_t)(TRITONCLOCK_Event event, const char* filename, int line,
                                    uint64_t timestamp_us, const char* message, void* userp);
TRITONSERVER_Error* TRITONCLOCK_SetLogCallback(TRITONCLOCK_LogFn_t log_fn, void* userp);

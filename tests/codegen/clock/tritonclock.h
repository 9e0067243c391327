// An invented interface in Triton's style, with callbacks of every scope and data of every shape.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "triton/core/tritonserver.h"

#define TRITONCLOCK_API_VERSION_MAJOR 1
#define TRITONCLOCK_API_VERSION_MINOR 0

#ifdef __cplusplus
extern "C" {
#endif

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

#define TRITONCLOCK_MAX_LAPS (1 << 2)
#define TRITONCLOCK_NEVER UINT64_MAX
#define TRITONCLOCK_DAWN_OF_TIME INT64_MIN
#define TRITONCLOCK_DRIFT -1.5e-6
#define TRITONCLOCK_MOTTO "\"h\xc3\xa9ron\"\\\n"
enum { TRITONCLOCK_HANDS = 3 };
static const bool TRITONCLOCK_IS_ACCURATE = true;

typedef uint16_t TRITONCLOCK_Ticks;
typedef TRITONCLOCK_Ticks TRITONCLOCK_Period;
typedef const char* TRITONCLOCK_Label;
typedef void* TRITONCLOCK_Context;
TRITONCLOCK_Period TRITONCLOCK_Twice(TRITONCLOCK_Period period, TRITONCLOCK_Ticks* half);

typedef struct {
  int8_t hour;
  double second;
} TRITONCLOCK_Time;

typedef struct TRITONCLOCK_Race {
  TRITONCLOCK_Time start;
  char name[6];
  uint8_t badge[2];
  TRITONCLOCK_Ticks laps[TRITONCLOCK_MAX_LAPS];
  uint32_t lap_count;
  TRITONCLOCK_Event from;
  TRITONCLOCK_Context context;
} TRITONCLOCK_Race;

// An hour later.
TRITONCLOCK_Time TRITONCLOCK_Later(TRITONCLOCK_Time time);
void TRITONCLOCK_Advance(TRITONCLOCK_Time* time);
// Adds a lap of 7 ticks, even to the count of a race that has no room for it.
void TRITONCLOCK_RunLap(const TRITONCLOCK_Race* race, TRITONCLOCK_Race* result);
typedef TRITONCLOCK_Time (*TRITONCLOCK_AdjustFn_t)(const TRITONCLOCK_Time* time, void* userp);
TRITONCLOCK_Time TRITONCLOCK_Adjust(TRITONCLOCK_AdjustFn_t adjust_fn, void* userp);

// Arrays that go in.
double TRITONCLOCK_SumChosen(uint8_t count, const TRITONCLOCK_Time* times, const bool* chosen);
size_t TRITONCLOCK_Letters(const TRITONCLOCK_Label* labels, size_t count);
uint32_t TRITONCLOCK_Checksum(const void* data, size_t size, const uint8_t* key);
void TRITONCLOCK_Negate(int32_t* values, size_t count);

// Buffers to fill, each with the numbers from 1 or the text "zenith".
void TRITONCLOCK_Uuid(uint8_t* uuid);
// `count` is the room, and then how many there are: 3.
void TRITONCLOCK_Ids(uint64_t* count, int32_t* ids);
// Returns -1 if there is no room at all.
int TRITONCLOCK_ReadSome(void* buffer, int capacity);
// Like strncpy, this leaves no NUL in a buffer that is too short.
void TRITONCLOCK_Zone(char* buffer, size_t capacity);
void TRITONCLOCK_Schedule(TRITONCLOCK_Time* times, size_t capacity, size_t* written);
void TRITONCLOCK_Squares(double* squares, const int32_t* values, size_t count);

// An array that it lends.
void TRITONCLOCK_Primes(const int64_t** primes, size_t* count);

// Keeps pointing at `data`.
typedef struct TRITONCLOCK_Tape TRITONCLOCK_Tape;
TRITONCLOCK_Tape* TRITONCLOCK_TapeNew(const void* data, size_t size);
void TRITONCLOCK_TapeDelete(TRITONCLOCK_Tape* tape);
uint8_t TRITONCLOCK_TapeFirst(TRITONCLOCK_Tape* tape);

// Writes three numbers, which nothing in its declaration betrays.
void TRITONCLOCK_Position(double* position);

// No rule binds these, and the library does not define them.
typedef union {
  int32_t whole;
  float real;
} TRITONCLOCK_Either;
void TRITONCLOCK_Choose(TRITONCLOCK_Either either);
void TRITONCLOCK_Undecided(int32_t* ids, uint64_t* count);

#ifdef __cplusplus
}
#endif

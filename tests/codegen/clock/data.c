#include <stdlib.h>
#include <string.h>

#include "tritonclock.h"

TRITONCLOCK_Period TRITONCLOCK_Twice(TRITONCLOCK_Period period, TRITONCLOCK_Ticks* half) {
  *half = period / 2;
  return period * 2;
}

TRITONCLOCK_Time TRITONCLOCK_Later(TRITONCLOCK_Time time) {
  ++time.hour;
  return time;
}

void TRITONCLOCK_Advance(TRITONCLOCK_Time* time) { ++time->hour; }

void TRITONCLOCK_RunLap(const TRITONCLOCK_Race* race, TRITONCLOCK_Race* result) {
  *result = *race;
  if (result->lap_count < TRITONCLOCK_MAX_LAPS) result->laps[result->lap_count] = 7;
  ++result->lap_count;
}

TRITONCLOCK_Time TRITONCLOCK_Adjust(TRITONCLOCK_AdjustFn_t adjust_fn, void* userp) {
  return adjust_fn(&(TRITONCLOCK_Time){12, 0.5}, userp);
}

double TRITONCLOCK_SumChosen(uint8_t count, const TRITONCLOCK_Time* times, const bool* chosen) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += chosen[i] ? times[i].second : 0;
  return sum;
}

size_t TRITONCLOCK_Letters(const TRITONCLOCK_Label* labels, size_t count) {
  size_t letters = 0;
  while (count--) letters += strlen(labels[count]);
  return letters;
}

uint32_t TRITONCLOCK_Checksum(const void* data, size_t size, const uint8_t* key) {
  uint32_t sum = 1000 * key[0] + 100 * key[1];
  while (size--) sum += ((const uint8_t*)data)[size];
  return sum;
}

void TRITONCLOCK_Negate(int32_t* values, size_t count) {
  while (count--) values[count] = -values[count];
}

void TRITONCLOCK_Uuid(uint8_t* uuid) {
  for (int i = 0; i < 16; ++i) uuid[i] = i + 1;
}

void TRITONCLOCK_Ids(uint64_t* count, int32_t* ids) {
  for (uint64_t i = 0; i < 3 && i < *count; ++i) ids[i] = i + 1;
  *count = 3;
}

int TRITONCLOCK_ReadSome(void* buffer, int capacity) {
  const int size = capacity < 3 ? capacity : 3;
  memcpy(buffer, "\1\2\3", size);
  return size ? size : -1;
}

void TRITONCLOCK_Zone(char* buffer, size_t capacity) { strncpy(buffer, "zenith", capacity); }

void TRITONCLOCK_Schedule(TRITONCLOCK_Time* times, size_t capacity, size_t* written) {
  for (*written = 0; *written < 2 && *written < capacity; ++*written) {
    times[*written] = (TRITONCLOCK_Time){*written + 1, 0};
  }
}

void TRITONCLOCK_Squares(double* squares, const int32_t* values, size_t count) {
  while (count--) squares[count] = values[count] * values[count];
}

void TRITONCLOCK_Primes(const int64_t** primes, size_t* count) {
  static const int64_t kPrimes[] = {2, 3, 5};
  *primes = kPrimes;
  *count = 3;
}

struct TRITONCLOCK_Tape {
  const uint8_t* data;
};

TRITONCLOCK_Tape* TRITONCLOCK_TapeNew(const void* data, size_t size) {
  TRITONCLOCK_Tape* tape = size ? malloc(sizeof *tape) : NULL;
  if (tape) tape->data = data;
  return tape;
}

void TRITONCLOCK_TapeDelete(TRITONCLOCK_Tape* tape) { free(tape); }

uint8_t TRITONCLOCK_TapeFirst(TRITONCLOCK_Tape* tape) { return tape->data[0]; }

void TRITONCLOCK_Position(double* position) { position[0] = position[1] = position[2] = 1; }

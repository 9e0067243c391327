// Stands for the rest of the standard library, so that no system header is needed.
// A declaration that uses one of these types is compared by its tokens, and is not bound.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
typedef struct _IO_FILE FILE;
typedef __builtin_va_list va_list;
typedef long ssize_t, off_t, time_t, clock_t;
typedef int pid_t;
struct timespec {
  time_t tv_sec;
  long tv_nsec;
};
#define INT_MAX __INT_MAX__
#define INT_MIN (-__INT_MAX__ - 1)
#define UINT_MAX (__INT_MAX__ * 2U + 1U)
#define LONG_MAX __LONG_MAX__
#define ULONG_MAX (__LONG_MAX__ * 2UL + 1UL)
#ifndef __cplusplus
#define static_assert _Static_assert
#endif

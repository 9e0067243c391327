// The libclang wheel has no builtin headers, so the parser brings its own.
#pragma once
#ifndef __cplusplus
#define bool _Bool
#define true 1
#define false 0
#endif

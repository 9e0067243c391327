// A function that Triton looks up in this extension, as its backend or its cache.
#pragma once

#define TB_ENTRY_POINT extern "C" __attribute__((visibility("default"))) TRITONSERVER_Error*

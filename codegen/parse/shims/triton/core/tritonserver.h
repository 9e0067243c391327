// Forwards to the tritonserver.h that lies beside the header being parsed, so
// that the two need not be in a folder named triton/core.
#if __has_include(<tritonserver.h>)
#include <tritonserver.h>
#else
#error "this header needs tritonserver.h in the same folder"
#endif

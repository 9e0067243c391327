// The functions that make this extension module a Triton cache. It stores nothing: it applies the
// guards, and calls the cache that the user asked for.
#include <dlfcn.h>

#include <cstring>

#include "binding/entry_point.h"
#include "guards/cache_keys.h"
#include "guards/cached_failures.h"

using namespace tb;

namespace {

struct InnerCache {
  explicit InnerCache(const std::string& path) : library(dlopen(path.c_str(), RTLD_NOW)) {
    if (!library) refuse(std::string("unable to load the cache: ") + dlerror());
    find(initialize, "TRITONCACHE_CacheInitialize");
    find(finalize, "TRITONCACHE_CacheFinalize");
    find(look_up, "TRITONCACHE_CacheLookup");
    find(insert, "TRITONCACHE_CacheInsert");
  }

  template <class Function>
  void find(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (!function) refuse(std::string("the cache's library lacks ") + name);
  }

  void* const library;
  decltype(TRITONCACHE_CacheInitialize)* initialize;
  decltype(TRITONCACHE_CacheFinalize)* finalize;
  decltype(TRITONCACHE_CacheLookup)* look_up;
  decltype(TRITONCACHE_CacheInsert)* insert;
  TRITONCACHE_Cache* state = nullptr;
};

InnerCache& inner(TRITONCACHE_Cache* cache) { return *reinterpret_cast<InnerCache*>(cache); }

template <class Function>
TRITONSERVER_Error* catching(Function&& function) noexcept {
  try {
    return function();
  } catch (const std::exception&) {
    return current_failure().to_triton();
  }
}

}  // namespace

// `config` is the inner cache's settings, a line break, and the path of its library.
TB_ENTRY_POINT TRITONCACHE_CacheInitialize(TRITONCACHE_Cache** cache, const char* config) {
  return catching([&] {
    const char* path = std::strchr(config, '\n');
    if (!path) refuse("this cache is for tritonbind.Server's own use");
    auto opened = std::make_unique<InnerCache>(path + 1);
    check(opened->initialize(&opened->state, std::string(config, path).c_str()));
    *cache = reinterpret_cast<TRITONCACHE_Cache*>(opened.release());
    return nullptr;
  });
}

TB_ENTRY_POINT TRITONCACHE_CacheFinalize(TRITONCACHE_Cache* cache) {
  const std::unique_ptr<InnerCache> closed(&inner(cache));
  return closed->finalize(closed->state);
}

TB_ENTRY_POINT TRITONCACHE_CacheLookup(TRITONCACHE_Cache* cache, const char* key,
                                       TRITONCACHE_CacheEntry* entry,
                                       TRITONCACHE_Allocator* allocator) {
  return catching([&] {
    const bool is_hit = cache_keys::look_up(key, [&](const std::string& completed) {
      InnerCache& self = inner(cache);
      TRITONSERVER_Error* error = self.look_up(self.state, completed.c_str(), entry, allocator);
      ignore(error);
      return !error;
    });
    return is_hit ? nullptr : c::ErrorNew(TRITONSERVER_ERROR_NOT_FOUND, "not in the cache");
  });
}

TB_ENTRY_POINT TRITONCACHE_CacheInsert(TRITONCACHE_Cache* cache, const char* key,
                                       TRITONCACHE_CacheEntry* entry,
                                       TRITONCACHE_Allocator* allocator) {
  return catching([&] {
    const auto completed = has_outputs(entry) ? cache_keys::for_insert(key) : std::nullopt;
    InnerCache& self = inner(cache);
    return completed ? self.insert(self.state, completed->c_str(), entry, allocator) : nullptr;
  });
}

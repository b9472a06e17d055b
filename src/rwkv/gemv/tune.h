#pragma once
#include <cstdlib>
namespace fastattn::rwkv {
inline int tune(const char* name, int usual) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::atoi(value) : usual;
}
}  // namespace fastattn::rwkv

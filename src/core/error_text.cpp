// The parts of an error's message.
#include <sstream>

#include "core/error.h"

namespace fastattn {
namespace {

template <class Part>
std::string streamed(Part part) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << part;
  return text.str();
}

}  // namespace

void append_text(std::string& text, std::string_view part) { text += part; }
void append_text(std::string& text, const char* part) { text += part != nullptr ? part : "NULL"; }
void append_text(std::string& text, char part) { text += part; }
void append_text(std::string& text, double number) { text += streamed(number); }
void append_text(std::string& text, const void* address) { text += streamed(address); }

}  // namespace fastattn

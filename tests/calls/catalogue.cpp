#include "calls/catalogue.h"

namespace fastattn::test::calls {
namespace {

struct CopyArgs {
  fastattn_tensor destination, source;
};

void draw_copy(Draw& d) {
  Extents shape(d.between(0, FASTATTN_MAX_RANK));
  for (int64_t& extent : shape) extent = d.length(shape.size() > 2 ? 5 : 150);
  const bool floating = d.chance(0.5);
  const auto type = [&] {
    return floating ? d.pick({kHalf, kBfloat, kFloat, kDouble, kFloat8})
                    : d.between(FASTATTN_DTYPE_INT32, FASTATTN_DTYPE_UINT64);
  };
  const fastattn_dtype from = type(), to = type();
  const auto& args =
      d.keep(CopyArgs{d.output("destination", to, shape, {0, 0}),
                      floating || from == FASTATTN_DTYPE_BOOL
                          ? d.input("source", from, shape, floating ? normal() : flags(0.5))
                          : d.bits("source", from, shape)});
  d.step({"copy", &args, [](fastattn_plan, fastattn_stream stream, AnyStruct any) {
            const CopyArgs* given = any;
            return given != nullptr ? fastattn_copy(stream, &given->destination, &given->source)
                                    : fastattn_copy(stream, nullptr, nullptr);
          }});
}

}  // namespace

const Entries& catalogue() {
  static const Entries all = [] {
    Entries joined{{"copy", draw_copy}};
    for (const Entries& family :
         {attention_entries(), cache_entries(), staged_entries(), blocksparse_entries(),
          transducer_entries(), rwkv_entries(), delta_entries(), wkv_entries()}) {
      joined.insert(joined.end(), family.begin(), family.end());
    }
    return joined;
  }();
  return all;
}

Call draw_call(const Entry& entry, const Choices& choices, Size size) {
  Draw draw(choices, size);
  entry.draw(draw);
  return std::move(draw.call);
}

}  // namespace fastattn::test::calls

#include "delta/call.h"

#include <iostream>

#include "support/plan.h"

namespace fastattn::test::delta {
namespace {

double relative_error(const Values& got, const Expected& expected, double least_scale) {
  double count = 0, squares = 0, error_squares = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (expected.allowed[i] == 0) continue;
    const double want = expected.want[i];
    count += 1;
    squares += want * want;
    error_squares += (got[i] - want) * (got[i] - want);
  }
  if (count == 0) return 0;
  return std::sqrt(error_squares / count) / std::max(std::sqrt(squares / count), least_scale);
}

}  // namespace

Shape Setup::stream(const Shape& inner) const {
  Shape shape =
      batch.ragged ? Shape{batch.queries.extent} : Shape{batch.size, batch.queries.extent};
  for (const int64_t extent : inner) shape.push_back(extent);
  return shape;
}

std::vector<const char*> Setup::states() const {
  if (!has_backward()) return {"state", "state_out"};
  if (carry == Carry::kNone) return {};
  if (carry == Carry::kInputOnly) return {"state", "dstate"};
  if (carry == Carry::kFresh) return {"state_out", "dstate_out", "dstate"};
  return {"state", "state_out", "dstate_out", "dstate"};
}

std::vector<Sequence> Setup::sequences(const std::vector<wkv::Growth>& growths) const {
  return wkv::sequences({.batch = batch, .slots = slots, .growths = growths});
}

std::string Setup::describe() const {
  constexpr std::array kCarries{"both", "in-place", "fresh", "input-only", "none"};
  const auto list = [](const Lengths& table) {
    return table.empty() ? "" : shape_text({table.begin(), table.end()});
  };
  return text(type_name(dtype), batch.ragged ? " ragged" : " padded", " B=", batch.size,
              " T=", batch.queries.extent, list(batch.queries.table),
              " state=", slots.empty() ? kCarries.at(static_cast<int>(carry)) : "slots",
              list(slots), pooled ? " pooled" : "");
}

void Reference::add_stream(const char* name, const Setup& setup,
                           const std::vector<Sequence>& sequences, int64_t width) {
  Values blanks(element_count(setup.stream({width})));
  for (const Sequence& sequence : sequences) {
    if (!sequence.faulty) continue;
    faulty = true;
    std::fill_n(blanks.begin() + sequence.span.first * width, sequence.span.rows * width, kNan);
  }
  outputs[name] = exactly(std::move(blanks));
}

Memory::Memory(Device& on, Setup setup, const std::vector<Port>& ports)
    : device(on), plan(nullptr, fastattn_plan_destroy), setup_(std::move(setup)) {
  const fastattn_recurrence_desc desc{sizeof desc, setup_.dtype};
  plan = owned_plan(fastattn_recurrence_plan_create, device.context(), desc);
  for (const auto& [name, dtype, shape, layout] : ports)
    tensors[name] = Tensor(device, dtype, shape, layout);
  table_ = make_table(device, setup_.batch.queries);
  slots_ = make_table(device, {0, setup_.slots});
}

fastattn_tensor Memory::view(const std::string& name) const {
  return tensors.contains(name) ? tensors.at(name).view() : fastattn_tensor{};
}

void Memory::load(const Setup& setup, const Reference& reference) const {
  for (const auto& [name, tensor] : tensors) {
    std::string source = name;
    if (in_place() && name == "state_out") source = "state";
    if (in_place() && name == "dstate") source = "dstate_out";
    if (reference.inputs.contains(source)) {
      tensor.write(reference.inputs.at(source));
    } else {
      tensor.fill(kStale);
    }
  }
  write_table(table_, setup.batch.queries);
  write_table(slots_, {0, setup.slots});
}

std::string Memory::errors(const Reference& reference) const {
  static const bool verbose = setting("FASTATTN_TEST_VERBOSE") != 0;
  std::string failures, figures;
  for (const auto& [name, tensor] : tensors) {
    if (reference.inputs.contains(name)) continue;
    const Expected& expected = reference.outputs.at(name);
    const Values got = tensor.read();
    failures += mismatch(name.c_str(), tensor.shape(), got, expected);
    if (reference.most_error == 0) continue;
    const double error = relative_error(got, expected, reference.least_scale);
    figures += text(' ', name, '=', error);
    if (error > reference.most_error)
      failures +=
          text("  ", name, ": relative RMS error ", error, " > ", reference.most_error, '\n');
  }
  if (verbose && !figures.empty()) std::cerr << "  errors:" << figures << '\n';
  for (const Tensor& workspace : workspaces_) workspace.accept();
  return failures + stray_writes();
}

std::string Memory::stray_writes() const {
  std::string lines = test::stray_writes({{"lengths or offsets", &table_},
                                          {"slots", &slots_},
                                          {"forward's workspace", &workspaces_.front()},
                                          {"backward's workspace", &workspaces_.back()}});
  for (const auto& [name, tensor] : tensors) lines += test::stray_writes({{name.c_str(), &tensor}});
  return lines;
}

}  // namespace fastattn::test::delta

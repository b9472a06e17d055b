#include "transducer/cpu/nodes.h"

#include <limits>

#include "core/error.h"
#include "cpu/batch.h"
#include "cpu/half.h"

namespace fastattn::transducer {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

int first_bad_label(const Utterances& batch, int b) {
  for (int u = 0; u < batch.label_count(b); ++u) {
    if (!batch.is_class(batch.label(b, u))) return u;
  }
  return -1;
}

template <class Element>
void fill_as(const cpu::Matrix& matrix, int rows, int columns, Element value) {
  for (int i = 0; i < rows; ++i) {
    Element* row = static_cast<Element*>(matrix.data) + matrix.from(i, 0).offset;
    for (int j = 0; j < columns; ++j) row[j * matrix.column_stride] = value;
  }
}

}  // namespace

void fill_rows(const cpu::Matrix& destination, int rows, int columns, double value) {
  if (destination.data == nullptr || rows == 0) return;
  if (destination.dtype == FASTATTN_DTYPE_UINT8) {
    fill_as<uint8_t>(destination, rows, columns, 0);
  } else if (destination.dtype == FASTATTN_DTYPE_FLOAT64) {
    fill_as(destination, rows, columns, value);
  } else if (destination.dtype == FASTATTN_DTYPE_FLOAT32) {
    cpu::fill(destination, rows, columns, static_cast<float>(value));
  } else {
    cpu::fill(destination, rows, columns, cpu::round_to_odd(value));
  }
}

Nodes::Nodes(const Utterances& batch, int threads) : batch_(batch), threads_(threads) {
  int64_t before = 0;
  for (int b = 0; b < batch.count; ++b) {
    const Fault fault = batch.fault(b, before, first_bad_label(batch, b));
    if (!faulty()) fault_ = fault;
    const Utterance placed = batch.place(b, before, fault.rule != Rule::kNone);
    utterances_.push_back(placed);
    starts_.push_back(size() + placed.frames * placed.rows);
    packed_rows_ = placed.first + placed.nodes;
    before += batch.node_count(b);
  }
}

void Nodes::fill_gaps(const NodeTensor& tensor, fastattn_dtype dtype, int columns,
                      double padding) const {
  if (tensor.data == nullptr || tensor.rows == 0) return;
  if (!tensor.packed) {
    cpu::parallel_for(threads_, int64_t{batch_.count} * batch_.frames, [&](int64_t index) {
      const auto b = static_cast<int32_t>(index / batch_.frames);
      const auto t = static_cast<int32_t>(index % batch_.frames);
      const Utterance& own = utterances_[b];
      const int32_t used = t < own.frames ? own.rows : 0;
      fill_rows(row_of(tensor, dtype, {b, t, used, 0}), batch_.rows - used, columns,
                own.faulty ? kNan : padding);
    });
    return;
  }
  const cpu::Matrix all = row_of(tensor, dtype, {});
  for (const Utterance& own : utterances_) {
    if (own.faulty) fill_rows(all.from(own.first, 0), own.nodes, columns, kNan);
  }
  constexpr int32_t kTaskRows = 256;
  cpu::parallel_for(threads_, ceil_div(tensor.rows - packed_rows_, kTaskRows), [&](int64_t task) {
    const auto first = static_cast<int32_t>(packed_rows_ + task * kTaskRows);
    fill_rows(all.from(first, 0), std::min(kTaskRows, tensor.rows - first), columns, 0);
  });
}

void Nodes::fill_gaps(const Rows& df, const Rows& dg, fastattn_dtype dtype, int features) const {
  cpu::parallel_for(threads_, batch_.count, [&](int64_t index) {
    const auto b = static_cast<int>(index);
    const Utterance& own = utterances_[b];
    const auto fill_side = [&](const Rows& side, int32_t length, int32_t extent) {
      const int32_t used = own.nodes > 0 ? length : 0;
      fill_rows(cpu::matrix_of(side, dtype, b, used, 0), extent - used, features,
                own.faulty ? kNan : 0);
    };
    fill_side(df, own.frames, batch_.frames);
    fill_side(dg, own.rows, batch_.rows);
  });
}

void Nodes::report_fault() const {
  if (faulty()) fail(FASTATTN_ERROR_BAD_DATA, describe(fault_));
}

}  // namespace fastattn::transducer

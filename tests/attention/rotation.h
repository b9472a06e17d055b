// The tables and positions that rotary and cache_append share.
#pragma once

#include <fastattn/attention.h>

#include "support/plan.h"
#include "support/tensor.h"

namespace fastattn::test::attention {

struct Rotation {
  int pairs = 32, rows = 50;
  bool interleaved = false;
  bool float_tables = false;
  Values positions;   // empty: drawn
  bool wide = false;  // positions are int64, and strided
  Layout layout;      // of the tables

  [[nodiscard]] std::string describe() const {
    return text(" R=", 2 * pairs, " P=", rows, interleaved ? " interleaved" : "",
                float_tables ? " fp32-tables" : "", wide ? " int64" : "",
                " positions=", shape_text({positions.begin(), positions.end()}));
  }
  [[nodiscard]] bool allows(double position) const { return position >= 0 && position < rows; }
};

struct RotationTensors {
  RotationTensors() = default;
  // An empty `shape` leaves the positions absent.
  RotationTensors(Device& device, const Rotation& r, fastattn_dtype dtype, const Shape& shape)
      : cos(device, r.float_tables ? kFloat : dtype, {r.rows, r.pairs}, r.layout),
        sin(device, cos.view().dtype, cos.shape(), r.layout) {
    Random random(2);
    Values cosines = random.normals(element_count(cos.shape()), kDouble, 2), sines = cosines;
    for (double& angle : cosines) angle = std::cos(angle);
    for (double& angle : sines) angle = std::sin(angle);
    cos.write(cosines);
    sin.write(sines);
    if (shape.empty()) return;
    positions = {device,
                 r.wide ? FASTATTN_DTYPE_INT64 : FASTATTN_DTYPE_INT32,
                 shape,
                 {.step = r.wide ? 2 : 1}};
    Values values = r.positions;
    while (std::ssize(values) < element_count(shape)) {
      values.push_back(random.between(0, r.rows - 1));
    }
    positions.write(values);
  }

  [[nodiscard]] std::string stray_writes() const {
    return test::stray_writes({{"cos", &cos}, {"sin", &sin}, {"positions", &positions}});
  }

  Tensor cos, sin, positions;
};

// A `value_dim` of 0 is as much of `head_dim` as values may have.
inline OwnedPlan plan_for_heads(Device& device, fastattn_dtype dtype, int head_dim,
                                int value_dim = 0) {
  const fastattn_attention_desc desc{
      .struct_size = sizeof desc,
      .dtype = dtype,
      .head_dim = head_dim,
      .head_dim_v = value_dim == 0 && head_dim > 512 ? 512 : value_dim};
  return owned_plan(fastattn_attention_plan_create, device.context(), desc);
}

}  // namespace fastattn::test::attention

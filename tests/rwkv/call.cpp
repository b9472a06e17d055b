#include "rwkv/call.h"

#include "support/plan.h"

namespace fastattn::test::rwkv {

fastattn_tensor without_time(fastattn_tensor tensor) {
  if (tensor.rank != 3) return tensor;
  tensor.rank = 2;
  tensor.shape[1] = tensor.shape[2];
  tensor.strides[1] = tensor.strides[2];
  return tensor;
}

Call::Call(Device& on, fastattn_dtype type, bool odd, bool pooled)
    : device(on), dtype(type), plan(nullptr, fastattn_plan_destroy), odd_(odd), pooled_(pooled) {
  const fastattn_rwkv_desc desc{sizeof desc, dtype};
  plan = owned_plan(fastattn_rwkv_plan_create, device.context(), desc);
}

Tensor Call::make(fastattn_dtype type, const Shape& shape, bool transposed) {
  const int64_t turn = std::ssize(tensors_);
  Layout layout;
  if (odd_) layout = {.step = turn % 3 == 2 ? 2 : 1, .gap = 1 + turn % 2, .offset = turn % 4};
  for (int axis = static_cast<int>(shape.size()) - 1; transposed && axis >= 0; --axis) {
    layout.order.push_back(axis);
  }
  return tensors_.emplace_back(device, type, shape, layout);
}

Tensor Call::output(fastattn_dtype type, const Shape& shape, bool transposed) {
  return input(type, shape, Values(element_count(shape), type == kByte ? 77 : kStale), transposed);
}

Tensor Call::input(fastattn_dtype type, const Shape& shape, const Values& values, bool transposed) {
  Tensor tensor = make(type, shape, transposed);
  tensor.write(values);
  return tensor;
}

Tensor Call::vector(fastattn_dtype type, const Values& values) {
  return input(type, {std::ssize(values)}, values);
}

Tensor Call::table(const Lengths& values) {
  return values.empty() ? Tensor() : vector(FASTATTN_DTYPE_INT32, {values.begin(), values.end()});
}

StatePair Call::state(fastattn_dtype type, const Sequences& batch, Shape shape,
                      const Sums& before) {
  shape.insert(shape.begin(), batch.state_rows());
  const Tensor in = batch.fresh() ? Tensor() : input(type, shape, before.values);
  if (batch.pooled()) return {{}, in};
  if (batch.carry == Carry::kInPlace) return {in, in};
  if (batch.carry == Carry::kInputOnly || batch.carry == Carry::kNone) return {in, {}};
  return {in, output(type, shape)};
}

WkvPairs Call::state(const Sequences& batch, int channels, const WkvState& before) {
  WkvPairs pairs;
  for (size_t i = 0; i < pairs.size(); ++i) pairs[i] = state(kFloat, batch, {channels}, before[i]);
  return pairs;
}

const DeviceMatrix& Call::keep(DeviceMatrix matrix) {
  matrix.view = {sizeof matrix.view, matrix.weight.view(), matrix.mx.view(),
                 matrix.rx.view(),   matrix.my.view(),     matrix.ry.view()};
  return matrices_.emplace_back(std::move(matrix));
}

const DeviceMatrix& Call::matrix(const Weights& weights, bool transposed) {
  const auto scale = [&](const Values& values) {
    return weights.dtype == kByte ? vector(weights.scale_type, values) : Tensor();
  };
  return keep({input(weights.dtype, {weights.inputs, weights.outputs}, weights.stored, transposed),
               scale(weights.mx), scale(weights.rx), scale(weights.my), scale(weights.ry)});
}

const DeviceMatrix& Call::quantized(const Weights& weights, fastattn_dtype source_type,
                                    bool source_transposed, bool transposed) {
  const Shape shape{weights.inputs, weights.outputs};
  const auto scale = [&](int axis) { return output(weights.scale_type, {shape[axis]}); };
  const DeviceMatrix& result =
      keep({output(kByte, shape, transposed), scale(1), scale(1), scale(0), scale(0)});
  run(kQuantize, {.weight = input(source_type, shape, weights.source, source_transposed).view(),
                  .quantized = &result.view});
  expect("Q", result.weight, exactly(weights.stored));
  expect("mx", result.mx, exactly(weights.mx));
  expect("rx", result.rx, exactly(weights.rx));
  expect("my", result.my, exactly(weights.my));
  expect("ry", result.ry, exactly(weights.ry));
  return result;
}

void Call::check_kernel(const std::string& name, bool tuned) {
  const fastattn_backend best = tuned ? FASTATTN_BACKEND_SM90 : FASTATTN_BACKEND_GENERAL;
  if (name != backend_name(std::min(device.backend(), best))) errors_ += "  kernel " + name + '\n';
}

void Call::expect(const char* name, const Tensor& tensor, const Expected& expected) {
  if (tensor) errors_ += mismatch(name, tensor, expected);
}

void Call::expect(const WkvPairs& state, fastattn_dtype type, const WkvState& exact,
                  const WkvState& plain, bool gradient) {
  constexpr std::array kNames{"aa_out", "bb_out", "pp_out", "daa", "dbb", "dpp"};
  for (size_t i = 0; i < state.size(); ++i) {
    expect(kNames.at(gradient ? i + 3 : i), state[i].out,
           apply_rule(type, gradient ? kGradientFactor : kResultFactor, exact[i].values,
                      plain[i].values, exact[i].terms));
  }
}

std::string Call::errors() const {
  std::string lines = errors_;
  for (const Tensor& tensor : tensors_) {
    const std::string name = type_name(tensor.view().dtype) + shape_text(tensor.shape());
    lines += stray_writes({{name.c_str(), &tensor}});
  }
  return lines;
}

DeviceBlock::DeviceBlock(Call& call, const Block& block, int transposed, bool quantize_there)
    : call_(&call),
      kind_(block.kind),
      scale_(block.scale),
      channels_(block.matrices[0].inputs),
      width_(block.matrices[0].outputs),
      ln_weight_(call.vector(block.vector_type, block.ln_weight)),
      ln_bias_(call.vector(block.vector_type, block.ln_bias)),
      w_(call.vector(kFloat, block.w)),
      u_(call.vector(kFloat, block.u)) {
  for (const Values& mix : block.mixes) mixes_.push_back(call.vector(block.vector_type, mix));
  for (const Weights& weights : block.matrices) {
    const bool turned = (transposed >> matrices_.size() & 1) != 0;
    matrices_.push_back(quantize_there && weights.dtype == kByte
                            ? &call.quantized(weights, kFloat, true, turned).view
                            : &call.matrix(weights, turned).view);
  }
}

template <class Args>
Args DeviceBlock::shared(const Streams& streams, bool one) const {
  const auto tokens = [&](const Tensor& tensor) {
    return one ? without_time(tensor.view()) : tensor.view();
  };
  return {.struct_size = sizeof(Args),
          .x = tokens(streams.x),
          .out = tokens(streams.out),
          .z = tokens(streams.z),
          .ln_weight = ln_weight_.view(),
          .ln_bias = ln_bias_.view(),
          .k_mix = mixes_[0].view(),
          .r_mix = mixes_[2].view(),
          .key = matrices_[0],
          .value = matrices_[1],
          .receptance = matrices_[2],
          .sx = streams.sx.in.view(),
          .sx_out = streams.sx.out.view(),
          .lengths = streams.lengths.view(),
          .slots = streams.slots.view()};
}

fastattn_rwkv_att_seq_args DeviceBlock::att(const Streams& streams, bool one) const {
  auto args = shared<fastattn_rwkv_att_seq_args>(streams, one);
  args.v_mix = mixes_[1].view();
  args.output = matrices_[3];
  args.w = w_.view();
  args.u = u_.view();
  set_state(args, streams.wkv);
  return args;
}

fastattn_rwkv_ffn_seq_args DeviceBlock::ffn(const Streams& streams, bool one) const {
  auto args = shared<fastattn_rwkv_ffn_seq_args>(streams, one);
  args.has_scale = scale_ != 1 ? 1 : 0;
  args.scale = scale_ != 1 ? scale_ : 0;
  return args;
}

fastattn_rwkv_head_args DeviceBlock::head(const Streams& streams) const {
  return {sizeof(fastattn_rwkv_head_args),
          without_time(streams.x.view()),
          ln_weight_.view(),
          ln_bias_.view(),
          matrices_[0],
          without_time(streams.out.view())};
}

void DeviceBlock::run(const Streams& streams, bool one, bool faulty) const {
  if (kind_ == Kind::kAtt) call_->run(one ? kAttOne : kAttSeq, att(streams, one), faulty);
  if (kind_ == Kind::kFfn) call_->run(one ? kFfnOne : kFfnSeq, ffn(streams, one), faulty);
  if (kind_ == Kind::kHead) call_->run(kHead, head(streams));
}

void DeviceBlock::add_state(Streams& streams, const Sequences& batch,
                            const BlockState& state) const {
  if (kind_ == Kind::kHead) return;
  streams.lengths = call_->table(batch.lengths);
  streams.slots = call_->table(batch.slots);
  streams.sx = call_->state(call_->dtype, batch, {channels_}, state.sx);
  if (kind_ == Kind::kAtt) streams.wkv = call_->state(batch, width_, state.wkv);
}

void DeviceBlock::expect_state(const Streams& streams, const BlockState& exact,
                               const BlockState& plain) const {
  call_->expect("sx_out", streams.sx.out, judge(call_->dtype, exact.sx, plain.sx));
  call_->expect(streams.wkv, call_->dtype, exact.wkv, plain.wkv);
}

}  // namespace fastattn::test::rwkv

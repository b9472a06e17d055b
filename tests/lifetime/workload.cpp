#include "lifetime/workload.h"

#include <fastattn/fastattn.h>

namespace fastattn::test::lifetime {

class Workload::Builder {
 public:
  Builder(Workload& workload, int tokens, uint64_t seed)
      : workload_(workload), tokens_(tokens), random_(seed) {}

  void attention() {
    plan(fastattn_attention_plan_create, {.dtype = kHalf, .head_dim = kSize, .causal = 1});
    const auto* forward =
        add(fastattn_attention_forward, {.q = input(rows()),
                                         .k = input(rows()),
                                         .v = input(rows()),
                                         .out = output(rows()),
                                         .lse = output({kBatch, kHeads, tokens_}, kFloat),
                                         .lengths_k = lengths(tokens_),
                                         .dropout_p = 0.1,
                                         .rng = {random_.bits()}});
    add(fastattn_attention_backward, {.forward = forward,
                                      .dout = input(rows()),
                                      .dq = output(rows()),
                                      .dk = output(rows()),
                                      .dv = output(rows())});
    const Shape token{kBatch, 1, kHeads, kSize};
    add(fastattn_attention_paged, {.q = input(token),
                                   .k_cache = forward->k,
                                   .v_cache = forward->v,
                                   .out = output(token),
                                   .page_table = integers({kBatch, 1}, {1, 0}),
                                   .lengths_k = forward->lengths_k});
  }

  void softmax() {
    plan(fastattn_softmax_plan_create, {.dtype = kHalf});
    const auto* forward = add(fastattn_softmax_forward, {.x = input(scores()),
                                                         .probabilities = output(scores()),
                                                         .out = output(scores()),
                                                         .dropout_p = 0.1,
                                                         .rng = {random_.bits()}});
    add(fastattn_softmax_backward, {.probabilities = forward->probabilities,
                                    .dout = input(scores()),
                                    .dx = output(scores()),
                                    .dropout_p = 0.1,
                                    .rng = forward->rng});
  }

  void staged() {
    plan(fastattn_staged_plan_create, {.dtype = kHalf, .head_dim = kSize});
    const auto* first = add(fastattn_staged_scores_forward,
                            {.q = input(rows()), .k = input(rows()), .scores = output(scores())});
    const auto* second =
        add(fastattn_staged_values_forward,
            {.probabilities = first->scores, .v = input(rows()), .out = output(rows())});
    const auto* third = add(fastattn_staged_values_backward, {.probabilities = first->scores,
                                                              .v = second->v,
                                                              .dout = input(rows()),
                                                              .dprobabilities = output(scores()),
                                                              .dv = output(rows())});
    add(fastattn_staged_scores_backward, {.q = first->q,
                                          .k = first->k,
                                          .dscores = third->dprobabilities,
                                          .dq = output(rows()),
                                          .dk = output(rows())});
  }

  // A lower triangle of blocks.
  void blocksparse() {
    constexpr int kBlock = 16;
    const int side = tokens_ / kBlock;
    const Tensor& layout = keep(Tensor(Device::cpu(), FASTATTN_DTYPE_UINT8, {1, side, side}));
    const fastattn_blocksparse_pattern_local_args pattern{sizeof pattern, layout.view(), 1, side};
    require(fastattn_blocksparse_pattern_local(&pattern));
    plan(fastattn_blocksparse_plan_create, {.layout = layout.view(), .block_size = kBlock});

    const auto* forward = add(fastattn_blocksparse_attention_forward,
                              {.q = input(rows()),
                               .k = input(rows()),
                               .v = input(rows()),
                               .out = output(rows()),
                               .lse = output({kBatch, kHeads, tokens_}, kFloat)});
    add(fastattn_blocksparse_attention_backward, {.forward = forward,
                                                  .dout = input(rows()),
                                                  .dq = output(rows()),
                                                  .dk = output(rows()),
                                                  .dv = output(rows())});
    const Shape sparse{kBatch, kHeads, side * (side + 1) / 2, kBlock, kBlock};
    const auto* nt =
        add(fastattn_blocksparse_nt, {.a = forward->q, .b = forward->k, .w = output(sparse)});
    const auto* softmax =
        add(fastattn_blocksparse_softmax_forward, {.x = nt->w, .y = output(sparse)});
    add(fastattn_blocksparse_nn, {.w = softmax->y, .b = forward->v, .c = output(rows())});
    add(fastattn_blocksparse_tn, {.w = softmax->y, .b = forward->q, .c = output(rows())});
  }

  // The joint's output serves as the logits of the unfused loss.
  void transducer() {
    constexpr int kLabels = 3;
    plan(fastattn_transducer_plan_create, {.dtype = kHalf, .activation = FASTATTN_ACTIVATION_RELU});
    const Shape f{kBatch, tokens_, kSize}, g{kBatch, kLabels + 1, kSize},
        nodes{kBatch, tokens_, kLabels + 1, kSize};
    const auto* joint = add(fastattn_transducer_joint_forward, {.f = input(f),
                                                                .g = input(g),
                                                                .f_lengths = lengths(tokens_),
                                                                .g_lengths = lengths(kLabels + 1),
                                                                .out = output(nodes)});
    const auto* loss = add(fastattn_transducer_loss_forward,
                           with_saved(fastattn_transducer_loss_forward_saved_size,
                                      {.logits = joint->out,
                                       .labels = integers({kBatch, kLabels}, {1, 2, 3, 4, 5, 6}),
                                       .frame_lengths = joint->f_lengths,
                                       .label_lengths = lengths(kLabels),
                                       .costs = output({kBatch}, kFloat)}));
    const auto* dloss =
        add(fastattn_transducer_loss_backward, {.forward = loss, .dlogits = output(nodes)});
    add(fastattn_transducer_joint_backward, {.f = joint->f,
                                             .g = joint->g,
                                             .f_lengths = joint->f_lengths,
                                             .g_lengths = joint->g_lengths,
                                             .dout = dloss->dlogits,
                                             .df = output(f),
                                             .dg = output(g)});
    const auto* fused = add(fastattn_transducer_joint_loss_forward,
                            with_saved(fastattn_transducer_joint_loss_forward_saved_size,
                                       {.f = joint->f,
                                        .g = joint->g,
                                        .weight = input({kSize, kSize}),
                                        .labels = loss->labels,
                                        .frame_lengths = loss->frame_lengths,
                                        .label_lengths = loss->label_lengths,
                                        .costs = output({kBatch}, kFloat)}));
    add(fastattn_transducer_joint_loss_backward, {.forward = fused,
                                                  .df = output(f),
                                                  .dg = output(g),
                                                  .dweight = output({kSize, kSize}, kFloat)});
  }

  void rwkv() {
    plan(fastattn_rwkv_plan_create, {.dtype = kHalf});
    const Shape x{kBatch, tokens_, kSize}, vector{kSize}, square{kSize, kSize};
    const auto* wkv4 = add(fastattn_rwkv_wkv4_forward, {.w = input(vector, kFloat, -1),
                                                        .u = input(vector, kFloat),
                                                        .k = input(x),
                                                        .v = input(x),
                                                        .y = output(x)});
    add(fastattn_rwkv_wkv4_backward, {.forward = wkv4,
                                      .dy = input(x),
                                      .dw = output(vector, kFloat),
                                      .du = output(vector, kFloat),
                                      .dk = output(x),
                                      .dv = output(x)});

    const auto* wkv7 = add(fastattn_rwkv_wkv7_forward, {.r = input(rows()),
                                                        .k = input(rows()),
                                                        .v = input(rows()),
                                                        .log_decay = input(rows(), kHalf, -1),
                                                        .a = input(rows()),
                                                        .b = input(rows()),
                                                        .y = output(rows())});
    add(fastattn_rwkv_wkv7_backward, {.forward = wkv7,
                                      .dy = input(rows()),
                                      .dr = output(rows()),
                                      .dk = output(rows()),
                                      .dv = output(rows()),
                                      .dlog_decay = output(rows()),
                                      .da = output(rows()),
                                      .db = output(rows())});

    const auto* plain = &keep(fastattn_rwkv_matrix{sizeof(fastattn_rwkv_matrix), input(square)});
    const auto* bytes = &keep(fastattn_rwkv_matrix{
        sizeof(fastattn_rwkv_matrix), scratch(square, FASTATTN_DTYPE_UINT8), output(vector, kFloat),
        output(vector, kFloat), output(vector, kFloat), output(vector, kFloat)});
    add(fastattn_rwkv_quantize, {.weight = plain->weight, .quantized = bytes});
    add(fastattn_rwkv_gemm, {.a = wkv4->k, .b = plain->weight, .c = output(x)});
    const fastattn_tensor gain = input(vector, kHalf, 1), mix = input(vector, kHalf, 0.5);
    const Shape token{kBatch, kSize};
    add(fastattn_rwkv_att_one, {.x = input(token),
                                .out = output(token),
                                .ln_weight = gain,
                                .ln_bias = mix,
                                .k_mix = mix,
                                .v_mix = mix,
                                .r_mix = mix,
                                .key = plain,
                                .value = plain,
                                .receptance = plain,
                                .output = bytes,
                                .w = wkv4->w,
                                .u = wkv4->u});
    add(fastattn_rwkv_ffn_seq, {.x = wkv4->v,
                                .out = output(x),
                                .ln_weight = gain,
                                .ln_bias = mix,
                                .k_mix = mix,
                                .r_mix = mix,
                                .key = bytes,
                                .value = plain,
                                .receptance = plain});
  }

  void recurrence() {
    plan(fastattn_recurrence_plan_create, {.dtype = kHalf});
    const Shape gates{kBatch, tokens_, kHeads}, x{kBatch, tokens_, kSize}, filter{kSize, 4};
    const auto* rule =
        add(fastattn_recurrence_delta_rule_forward, {.q = input(rows()),
                                                     .k = input(rows()),
                                                     .v = input(rows()),
                                                     .log_decay = input(gates, kHalf, -1),
                                                     .beta = input(gates, kHalf, 1),
                                                     .y = output(rows()),
                                                     .normalize = 1});
    add(fastattn_recurrence_delta_rule_backward, {.forward = rule,
                                                  .dy = input(rows()),
                                                  .dq = output(rows()),
                                                  .dk = output(rows()),
                                                  .dv = output(rows()),
                                                  .dlog_decay = output(gates),
                                                  .dbeta = output(gates)});
    const auto* conv = add(fastattn_recurrence_short_conv_forward,
                           {.x = input(x), .weight = input(filter), .y = output(x), .silu = 1});
    add(fastattn_recurrence_short_conv_backward,
        {.forward = conv, .dy = input(x), .dx = output(x), .dweight = output(filter)});
  }

 private:
  static constexpr int kBatch = 2, kHeads = 2, kSize = 64;

  [[nodiscard]] Shape rows() const { return {kBatch, tokens_, kHeads, kSize}; }
  [[nodiscard]] Shape scores() const { return {kBatch, kHeads, tokens_, tokens_}; }

  template <class T>
  const T& keep(T value) {
    const auto kept = std::make_shared<const T>(std::move(value));
    workload_.kept_.push_back(kept);
    return *kept;
  }

  const Tensor& tensor(const Shape& shape, fastattn_dtype dtype) {
    return keep(Tensor(*workload_.device_, dtype, shape));
  }
  fastattn_tensor scratch(const Shape& shape, fastattn_dtype dtype) {
    return tensor(shape, dtype).view();
  }
  fastattn_tensor output(const Shape& shape, fastattn_dtype dtype = kHalf) {
    return workload_.outputs_.emplace_back(*workload_.device_, dtype, shape).view();
  }
  fastattn_tensor filled(const Shape& shape, fastattn_dtype dtype, const Values& values) {
    const Tensor& result = tensor(shape, dtype);
    result.write(values);
    return result.view();
  }
  // Within 0.7 of the mean, which keeps a decay's logarithm negative.
  fastattn_tensor input(const Shape& shape, fastattn_dtype dtype = kHalf, double mean = 0) {
    Values values = random_.normals(element_count(shape), dtype, 0.2);
    for (double& value : values) value += mean;
    round_all(dtype, values);
    return filled(shape, dtype, values);
  }
  fastattn_tensor integers(const Shape& shape, const Values& values) {
    return filled(shape, FASTATTN_DTYPE_INT32, values);
  }
  fastattn_tensor lengths(double longest) { return integers({kBatch}, {longest, longest - 1}); }

  template <class Desc>
  void plan(fastattn_status (*create)(fastattn_context, const Desc*, fastattn_plan*), Desc desc) {
    desc.struct_size = sizeof desc;
    workload_.create_plan_ = [create, desc](fastattn_context context, fastattn_plan* result) {
      return create(context, &desc, result);
    };
  }

  template <class Args>
  Args with_saved(fastattn_status (*query)(fastattn_plan, const Args*, uint64_t*), Args args) {
    args.struct_size = sizeof args;
    const OwnedPlan own = workload_.create_plan(workload_.device_->context());
    require(query(own.get(), &args, &args.saved_bytes));
    args.saved = keep(make_workspace(*workload_.device_, args.saved_bytes)).data();
    return args;
  }

  template <class Args>
  const Args* add(fastattn_status (*operation)(fastattn_plan, fastattn_stream, const Args*),
                  Args args) {
    args.struct_size = sizeof args;
    const Args* kept = &keep(args);
    workload_.calls_.emplace_back([operation, kept](fastattn_plan given, fastattn_stream stream) {
      return operation(given, stream, kept);
    });
    return kept;
  }

  Workload& workload_;
  int tokens_;
  Random random_;
};

std::vector<Workload> Workload::of_every_family(Device& device, int tokens, uint64_t seed) {
  // Block-sparse is last: destroying its plan waits for the device, and so ends work in flight.
  const std::pair<const char*, void (Builder::*)()> families[] = {
      {"attention", &Builder::attention},
      {"softmax", &Builder::softmax},
      {"staged", &Builder::staged},
      {"transducer", &Builder::transducer},
      {"rwkv", &Builder::rwkv},
      {"recurrence", &Builder::recurrence},
      {"blocksparse", &Builder::blocksparse}};
  std::vector<Workload> workloads;
  for (const auto& [name, build] : families) {
    Builder builder(workloads.emplace_back(Workload(name, device)), tokens, seed);
    (builder.*build)();
  }
  return workloads;
}

OwnedPlan Workload::create_plan(fastattn_context context) const {
  fastattn_plan plan = nullptr;
  require(create_plan_(context, &plan));
  return {plan, fastattn_plan_destroy};
}

fastattn_status Workload::run(fastattn_plan plan, fastattn_stream stream) const {
  for (const Call& call : calls_) {
    const fastattn_status status = call(plan, stream);
    if (status != FASTATTN_SUCCESS) return status;
  }
  return FASTATTN_SUCCESS;
}

Results Workload::take_results() const {
  Results results;
  for (const Tensor& output : outputs_) {
    results.push_back(output.read());
    output.fill(kNan);
  }
  return results;
}

Results Workload::run_alone() const {
  const OwnedPlan plan = create_plan(device_->context());
  require(run(plan.get(), device_->stream()));
  require(fastattn_stream_synchronize(device_->stream()));
  return take_results();
}

// A CPU gives the same bits each time. Some of a GPU's sums vary in order, and so in the last bit.
std::string Workload::differences(const Results& got, const Results& want) const {
  const double last_bits = device_->is_gpu() ? 2 * Format::of(kHalf).epsilon() : 0;
  std::string lines;
  for (size_t output = 0; output < want.size(); ++output) {
    const Values& right = want[output];
    double largest = 0;
    for (const double value : right) {
      if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    const auto [own, other] = std::ranges::mismatch(got.at(output), right, [&](double a, double b) {
      return a == b || std::abs(a - b) <= last_bits * largest;
    });
    if (other == right.end()) continue;
    lines += text("  ", name_, ", output ", output, shape_text(outputs_[output].shape()), " at ",
                  other - right.begin(), ": got ", *own, ", want ", *other, " of at most ", largest,
                  '\n');
  }
  return lines;
}

}  // namespace fastattn::test::lifetime

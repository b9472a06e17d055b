// Products with weights of any type.
#include "rwkv/cpu.h"

#include "cpu/half.h"
#include "cpu/product.h"
#include "cpu/thin_product.h"

namespace fastattn::rwkv {
namespace {

// With x' = x ry, and Q read centred, the scales leave the inner loop:
//
//   y = rx (x' . (Q - 128) + 128.5 sum(x')) + mx sum(x) + x . my
void project_quantized(const Scratch& y, const Scratch& x, const Weight& weight, int threads) {
  const Scratch my(weight.my, weight.inputs), ry(weight.ry, weight.inputs);
  const Scratch mx(weight.mx, weight.outputs), rx(weight.rx, weight.outputs);
  struct Sums {
    double scaled, plain, offset;
  };
  std::vector<Sums> sums(x.tile.rows);
  for_each_row(x.tile, threads, [&](int row) {
    Sums own{};
    for (int j = 0; j < weight.inputs; ++j) {
      float& value = x[row][j];
      own.plain += value;
      own.offset += double{value} * my[0][j];
      value *= ry[0][j];
      own.scaled += value;
    }
    sums[row] = own;
  });
  cpu::compute_thin_product(y.tile, x.tile, weight.matrix, threads);
  for_each_row(y.tile, threads, [&](int row) {
    const Sums own = sums[row];
    for (int m = 0; m < weight.outputs; ++m) {
      const double core = y[row][m] + (cpu::kByteCentre + 0.5) * own.scaled;
      y[row][m] = static_cast<float>(rx[0][m] * core + mx[0][m] * own.plain + own.offset);
    }
  });
}

void multiply_rows(const Mm8Problem& problem, int threads) {
  const Scratch x(problem.rows, problem.weight.inputs);
  for_each_row(x.tile, threads, [&](int row) { cpu::load(x.row(row), problem.x.from(row, 0)); });
  const Scratch y = project(x, problem.weight, threads);
  const Scratch before(problem.accumulate ? problem.rows : 0, y.tile.columns);
  for_each_row(y.tile, threads, [&](int row) {
    if (problem.accumulate) {
      cpu::load(before.row(row), problem.y.from(row, 0));
      cpu::vector_kernels().scale_and_add(y[row], y.tile.columns, 1, before[row]);
    }
    cpu::store(problem.y.from(row, 0), y.row(row));
  });
}

}  // namespace

Scratch project(const Scratch& x, const Weight& weight, int threads) {
  Scratch y(x.tile.rows, weight.outputs);
  if (weight.quantized()) {
    project_quantized(y, x, weight, threads);
  } else {
    cpu::compute_thin_product(y.tile, x.tile, weight.matrix, threads);
  }
  return y;
}

void run_cpu(const Mm8Problem& problem, const Launch& launch) {
  multiply_rows(problem, launch.parallelism);
}

void run_cpu(const GemmProblem& problem, const Launch& launch) {
  const auto product_of = [&](int64_t index) {
    cpu::MatrixProduct product{problem.c,       problem.a,     problem.b, problem.rows,
                               problem.columns, problem.depth, 1};
    product.a.offset += index * problem.a_stride;
    product.b.offset += index * problem.b_stride;
    product.c.offset += index * problem.c_stride;
    return product;
  };
  if (problem.batch == 1 && problem.rows <= cpu::kThinRows) {
    const Weight weight{problem.depth, problem.columns, problem.b, {}, {}, {}, {}};
    return multiply_rows({problem.rows, problem.a, problem.c, weight, false}, launch.parallelism);
  }
  const int64_t blocks = cpu::BlockProduct::count_blocks(product_of(0));
  cpu::parallel_for(
      launch.parallelism, problem.batch * blocks, [] { return cpu::BlockProduct(); },
      [&](cpu::BlockProduct& tiles, int64_t task) {
        tiles.compute(product_of(task / blocks), task % blocks);
      });
}

}  // namespace fastattn::rwkv

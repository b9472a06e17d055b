// Quantisation. Each pass applies the steps so far to tiles of the source, so no fp32 copy of the
// whole matrix exists.
#include <cmath>

#include "rwkv/cpu.h"

namespace fastattn::rwkv {
namespace {

constexpr int kRows = 32, kColumns = 256;

// Subtracts minima, or divides by maxima.
struct Step {
  bool by_row, divides;
  StridedMatrix output;
  std::vector<float> values = {};  // for each row, or each column
};

// Both matrices are turned, if need be, so that the source's rows are its contiguous axis.
struct Quantizer {
  StridedMatrix source, bytes;
  int rows, columns, threads;
  std::vector<Step> done = {};

  // Calls visit(tile, row, column) on every tile, after the steps that are done. One task has all
  // of the tiles of a row if `by_row`, and otherwise those of a column.
  template <class Visit>
  void for_each_tile(bool by_row, const Visit& visit) const {
    const int down = ceil_div(rows, kRows), across = ceil_div(columns, kColumns);
    cpu::parallel_for(
        threads, by_row ? down : across, [] { return cpu::TileBuffer(kRows, kColumns); },
        [&](const cpu::TileBuffer& buffer, int64_t task) {
          for (int i = 0; i < (by_row ? across : down); ++i) {
            const int row = (by_row ? static_cast<int>(task) : i) * kRows;
            const int column = (by_row ? i : static_cast<int>(task)) * kColumns;
            const cpu::Tile tile =
                buffer.tile(std::min(kRows, rows - row), std::min(kColumns, columns - column));
            cpu::load(tile, source.from(row, column));
            for (const Step& step : done) apply(step, tile, row, column);
            visit(tile, row, column);
          }
        });
  }

  // Calls change(element, the step's value for it) on each element of the tile.
  template <class Values, class Change>
  static void pair_up(bool by_row, Values* values, const cpu::Tile& tile, int row, int column,
                      const Change& change) {
    for (int i = 0; i < tile.rows; ++i) {
      float* x = cpu::row_of(tile, i);
      if (by_row) {
        float value = values[row + i];
        for (int j = 0; j < tile.columns; ++j) change(x[j], value);
        if constexpr (!std::is_const_v<Values>) values[row + i] = value;
      } else {
        for (int j = 0; j < tile.columns; ++j) change(x[j], values[column + j]);
      }
    }
  }

  static void apply(const Step& step, const cpu::Tile& tile, int row, int column) {
    if (step.divides) {
      // Under a maximum of 0 every element is 0 already.
      pair_up(step.by_row, step.values.data(), tile, row, column,
              [](float& x, float maximum) { x /= maximum == 0 ? 1 : maximum; });
    } else {
      pair_up(step.by_row, step.values.data(), tile, row, column,
              [](float& x, float minimum) { x -= minimum; });
    }
  }

  void take(Step step) {
    const float sign = step.divides ? 1 : -1;
    const int count = step.by_row ? rows : columns;
    step.values.assign(count, -sign * std::numeric_limits<float>::infinity());
    for_each_tile(step.by_row, [&](const cpu::Tile& tile, int row, int column) {
      pair_up(step.by_row, step.values.data(), tile, row, column, [sign](float x, float& best) {
        best = sign * x > sign * best || std::isnan(x) ? x : best;
      });
    });
    const Scratch scales(1, count);
    std::ranges::copy(step.values, scales[0]);
    if (step.divides) cpu::multiply(scales.tile, 1.0F / 16);
    cpu::store(step.output.transposed(), scales.tile);
    done.push_back(std::move(step));
  }

  void write_bytes() const {
    for_each_tile(true, [&](const cpu::Tile& tile, int row, int column) {
      for (int i = 0; i < tile.rows; ++i) {
        uint8_t* line = static_cast<uint8_t*>(bytes.data) + bytes.from(row + i, column).offset;
        const float* x = cpu::row_of(tile, i);
        for (int j = 0; j < tile.columns; ++j) {
          const float level = x[j] > 0 ? std::min(256 * x[j], 255.0F) : 0;  // 0 for NaN too
          line[j * bytes.column_stride] = static_cast<uint8_t>(level);
        }
      }
    });
  }
};

}  // namespace

void run_cpu(const QuantizeProblem& problem, const Launch& launch) {
  const Weight& result = problem.result;
  const bool turned = problem.source.row_stride == 1 && problem.source.column_stride != 1;
  Quantizer quantizer = turned ? Quantizer{problem.source.transposed(), result.matrix.transposed(),
                                           result.outputs, result.inputs, launch.parallelism}
                               : Quantizer{problem.source, result.matrix, result.inputs,
                                           result.outputs, launch.parallelism};
  const Step my{!turned, false, result.my}, mx{turned, false, result.mx};
  const bool tall = result.inputs > result.outputs;
  quantizer.take(tall ? my : mx);
  quantizer.take(tall ? mx : my);
  quantizer.take({turned, true, result.rx});
  quantizer.take({!turned, true, result.ry});
  quantizer.write_bytes();
}

}  // namespace fastattn::rwkv

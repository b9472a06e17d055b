#include "cpu/tile.h"

#include <algorithm>
#include <cstring>

#include "core/portable.h"
#include "cpu/half.h"

namespace fastattn::cpu {
namespace {

// Calls visit(matrix row, tile row) for each row.
template <class Element, class Visit>
void pair_rows(const Matrix& matrix, const Tile& tile, const Visit& visit) {
  for (int i = 0; i < tile.rows; ++i) {
    visit(static_cast<Element*>(matrix.data) + matrix.offset + i * matrix.row_stride,
          row_of(tile, i));
  }
}

void copy_floats(const float* source, int count, float* destination) {
  std::copy_n(source, count, destination);
}

float unchanged(float value) { return value; }

// `widen_run` converts adjacent elements, and kWiden a single one.
template <auto kWiden, class Element>
void load_as(const Tile& tile, const Matrix& matrix,
             void (*widen_run)(const Element*, int, float*)) {
  pair_rows<Element>(matrix, tile, [&](const Element* source, float* destination) {
    if (matrix.column_stride == 1) return widen_run(source, tile.columns, destination);
    for (int j = 0; j < tile.columns; ++j) {
      destination[j] = kWiden(source[j * matrix.column_stride]);
    }
  });
}

template <auto kNarrow, class Element>
void store_as(const Matrix& matrix, const Tile& tile,
              void (*narrow_run)(const float*, int, Element*)) {
  pair_rows<Element>(matrix, tile, [&](Element* destination, const float* source) {
    if (matrix.column_stride == 1) return narrow_run(source, tile.columns, destination);
    for (int j = 0; j < tile.columns; ++j) {
      destination[j * matrix.column_stride] = kNarrow(source[j]);
    }
  });
}

// Four floats fit a register on every processor, and compilers turn this into shuffles.
void transpose_4x4(float* destination, int64_t destination_stride, const float* source,
                   int64_t source_stride) {
  using Quad [[gnu::vector_size(16)]] = float;
  Quad rows[4];
  for (int i = 0; i < 4; ++i) std::memcpy(&rows[i], source + i * source_stride, sizeof(Quad));
  const auto low = [](Quad a, Quad b) { return Quad{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Quad a, Quad b) { return Quad{a[2], b[2], a[3], b[3]}; };
  const Quad even_low = low(rows[0], rows[2]), odd_low = low(rows[1], rows[3]);
  const Quad even_high = high(rows[0], rows[2]), odd_high = high(rows[1], rows[3]);
  const Quad columns[4] = {low(even_low, odd_low), high(even_low, odd_low),
                           low(even_high, odd_high), high(even_high, odd_high)};
  for (int i = 0; i < 4; ++i) {
    std::memcpy(destination + i * destination_stride, &columns[i], sizeof(Quad));
  }
}

}  // namespace

TileBuffer::TileBuffer(int rows, int columns)
    : stride_(round_up(columns, kLanes)),
      storage_(std::make_unique<float[]>(rows * stride_ + kLanes)) {
  const uintptr_t index = reinterpret_cast<uintptr_t>(storage_.get()) / sizeof(float);
  data_ = storage_.get() + (round_up<uintptr_t>(index, kLanes) - index);
}

void load(const Tile& destination, const Matrix& source) {
  if (source.dtype == FASTATTN_DTYPE_FLOAT16) {
    load_as<from_fp16>(destination, source, vector_kernels().widen_fp16);
  } else if (source.dtype == FASTATTN_DTYPE_BFLOAT16) {
    load_as<from_bf16>(destination, source, vector_kernels().widen_bf16);
  } else if (source.dtype == FASTATTN_DTYPE_UINT8) {
    load_as<from_uint8>(destination, source, vector_kernels().widen_uint8);
  } else if (source.dtype == FASTATTN_DTYPE_FLOAT8_E4M3) {
    load_as<from_e4m3>(destination, source, vector_kernels().widen_e4m3);
  } else {
    load_as<unchanged>(destination, source, copy_floats);
  }
}

void store(const Matrix& destination, const Tile& source) {
  if (destination.dtype == FASTATTN_DTYPE_FLOAT16) {
    store_as<to_fp16>(destination, source, vector_kernels().narrow_fp16);
  } else if (destination.dtype == FASTATTN_DTYPE_BFLOAT16) {
    store_as<to_bf16>(destination, source, vector_kernels().narrow_bf16);
  } else {
    store_as<unchanged>(destination, source, copy_floats);
  }
}

void fill(const Matrix& destination, int rows, int columns, float value) {
  constexpr int kRun = 256;
  float values[kRun];
  std::fill_n(values, kRun, value);
  for (int first = 0; first < columns; first += kRun) {
    store(destination.from(0, first), {values, rows, std::min(kRun, columns - first), 0});
  }
}

void fill(const Tile& tile, float value) {
  for (int i = 0; i < tile.rows; ++i) {
    std::fill_n(row_of(tile, i), round_up(tile.columns, kLanes), value);
  }
}

void transpose(const Tile& destination, const Tile& source) {
  const int whole_rows = destination.rows / 4 * 4, whole_columns = destination.columns / 4 * 4;
  for (int i = 0; i < whole_rows; i += 4) {
    for (int j = 0; j < whole_columns; j += 4) {
      transpose_4x4(row_of(destination, i) + j, destination.stride, row_of(source, j) + i,
                    source.stride);
    }
  }
  for (int i = 0; i < destination.rows; ++i) {
    float* row = row_of(destination, i);
    for (int j = i < whole_rows ? whole_columns : 0; j < destination.columns; ++j) {
      row[j] = row_of(source, j)[i];
    }
    std::fill(row + destination.columns, row + round_up(destination.columns, kLanes), 0.0F);
  }
}

void multiply(const Tile& tile, const Tile& factors) {
  for (int i = 0; i < tile.rows; ++i) {
    float* row = row_of(tile, i);
    const float* factor = row_of(factors, i);
    for (int j = 0; j < tile.columns; ++j) row[j] *= factor[j];
  }
}

void multiply(const Tile& tile, float factor) {
  for (int i = 0; i < tile.rows; ++i) {
    float* row = row_of(tile, i);
    for (int j = 0; j < tile.columns; ++j) row[j] *= factor;
  }
}

}  // namespace fastattn::cpu

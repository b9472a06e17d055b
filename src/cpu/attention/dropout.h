#pragma once

#include "cpu/attention/block.h"

namespace fastattn::attention {

// The dropout mask of one block at a time.
class DropoutTile {
 public:
  DropoutTile(const Dropout& dropout, float kept)
      : dropout_(dropout), key_(dropout.key()), kept_(kept) {}

  // [key][query]: `kept`, or 0 where dropped. Valid until the next call.
  cpu::Tile draw(const Block& block);

 private:
  Dropout dropout_;
  PhiloxKey key_;
  float kept_;
  cpu::TileBuffer buffer_{kBlockSize, kBlockSize};
};

}  // namespace fastattn::attention

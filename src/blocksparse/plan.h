#pragma once

#include <fastattn/blocksparse.h>

#include <memory>
#include <vector>

#include "blocksparse/check.h"
#include "core/context.h"

namespace fastattn::blocksparse {

// Owns the tables of a layout, and keeps nothing of the caller's.
class SparsePlan final : public Plan {
 public:
  static constexpr const char* kDescription = "a block-sparse plan";
  [[nodiscard]] const char* description() const override { return kDescription; }

  SparsePlan(std::shared_ptr<Context> context, const fastattn_blocksparse_desc& desc);

  [[nodiscard]] const Config& desc() const { return config_; }
  void write_coordinates(const fastattn_tensor& tensor) const;

 private:
  // Waits for work on the device, which may still read the tables.
  struct Release {
    Context* context;
    void operator()(char* data) const { context->free(data); }
  };

  void upload_tables();

  Config config_;
  std::vector<LayoutWord> words_;  // in host memory
  // On a GPU only: one allocation, into which these and the layout of `config_` point.
  std::unique_ptr<char, Release> tables_;
  GatherTables gather_{};
};

}  // namespace fastattn::blocksparse

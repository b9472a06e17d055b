/* 1.0's main, in which the additions follow the last family of each pass. */
#include "additions.h"

static void use_rwkv_and_additions(void) {
  use_rwkv();
  forget_structs();
  use_graphs();
  use_masked_blocks();
  use_serving();
  use_deterministic_blocksparse();
  use_fused_transducers();
  use_tdt();
  use_recurrence();
  use_rwkv7();
}

#define use_rwkv use_rwkv_and_additions
#include "../../v1.0/client/main.c" /* NOLINT(bugprone-suspicious-include) */

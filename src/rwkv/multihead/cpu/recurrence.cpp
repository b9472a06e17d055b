#include "core/error.h"
#include "rwkv/multihead/kernels.h"
namespace fastattn::rwkv::multihead {
void run_cpu(const Problem&, const Launch&) { fail(FASTATTN_ERROR_INTERNAL, "not written yet"); }
void run_cpu(const BackwardProblem&, const Launch&) { fail(FASTATTN_ERROR_INTERNAL, "not written yet"); }
}

/* libfastattn: every public declaration. */
#ifndef FASTATTN_FASTATTN_H
#define FASTATTN_FASTATTN_H

#include "attention.h"
#include "blocksparse.h"
#include "core.h"
#include "recurrence.h"
#include "rwkv.h"
#include "softmax.h"
#include "staged.h"
#include "transducer.h"

#endif

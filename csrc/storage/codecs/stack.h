// Between a value whose last axis is the stack, and its pictures laid one after another. A picture is
// `joined` neighbouring frames, which stay interleaved as its channels.
#pragma once

#include "storage/field.h"

namespace replaycore {

void split_pictures(const Field& field, size_t joined, const Byte* value, Byte* pictures);
void join_pictures(const Field& field, size_t joined, const Byte* pictures, Byte* value);

}  // namespace replaycore

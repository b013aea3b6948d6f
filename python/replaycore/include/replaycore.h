/* Adds steps to a replaycore.ReplayBuffer from C, C++ or Cython, without the GIL.
 *
 * Compile with the folder from replaycore.get_include() on the include path. There is nothing to link. A
 * module built with this header works with this release of replaycore and every later one.
 */
#ifndef REPLAYCORE_H
#define REPLAYCORE_H

#include <Python.h>
#include <stddef.h>
#include <stdint.h>

#define RC_API_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

/* A call that fails has changed nothing. */
enum {
  RC_OK = 0,
  RC_INVALID = 1, /* a bad argument or value */
  RC_TIMEOUT = 2,
  RC_CLOSED = 3,
  RC_NO_MEMORY = 4,
  RC_FAILED = 5 /* anything else, such as a full disk, or a write to a forked copy of an unshared buffer */
};

/* One array of a step: numpy's name for its dtype, such as "float32", and its number of elements. */
typedef struct rc_field {
  const char* dtype;
  size_t size;
} rc_field;

/* obs, action, next_obs and extras each list one pointer for each of their arrays, which are C-contiguous.
 * A nest is flattened depth first, with a dict's keys sorted. The call copies them all. */
typedef struct rc_step {
  const void* const* obs;
  const void* const* action;
  float reward;
  const void* const* next_obs;
  int terminated;
  int truncated;
  const void* const* extras; /* NULL if the buffer has none */
  const double* priority;    /* NULL for the buffer's default */
} rc_step;

typedef struct rc_writer rc_writer;

/* Private: use the functions below. Later versions only append to it. */
struct rc_api {
  int version;
  rc_writer* (*open)(int version, PyObject* buffer, const rc_field* fields, size_t count);
  void (*close)(rc_writer* writer);
  int (*add)(rc_writer* writer, const rc_step* step, uint64_t stream, double timeout);
  int (*end_episode)(rc_writer* writer, uint64_t stream, double timeout);
  const char* (*error)(void);
  void (*raise_error)(int status);
};

struct rc_writer {
  const struct rc_api* api;
};

/* Needs the GIL. `fields` describes the arrays of obs, then action, then extras, and must agree with the
 * buffer's signature. Returns NULL, with a Python exception set, on failure. */
static inline rc_writer* rc_open(PyObject* buffer, const rc_field* fields, size_t count) {
  const struct rc_api* api = (const struct rc_api*)PyCapsule_Import("replaycore._core._C_API", 0);
  return api == NULL ? NULL : api->open(RC_API_VERSION, buffer, fields, count);
}

/* Needs the GIL, and no other call may be using the writer. It accepts NULL. */
static inline void rc_close(rc_writer* writer) {
  if (writer != NULL) writer->api->close(writer);
}

/* As ReplayBuffer.add. Any thread may call it, and each has its own streams. It waits for a rate limiter for
 * up to `timeout` seconds, which may be INFINITY. It needs no GIL, and Ctrl-C does not end the wait. A caller
 * that holds the GIL gives it up while it waits. */
static inline int rc_add(rc_writer* writer, const rc_step* step, uint64_t stream, double timeout) {
  return writer->api->add(writer, step, stream, timeout);
}

/* As ReplayBuffer.end_episode, for one of this thread's streams. It waits as rc_add does. */
static inline int rc_end_episode(rc_writer* writer, uint64_t stream, double timeout) {
  return writer->api->end_episode(writer, stream, timeout);
}

/* The message of this thread's last failure, valid until its next one. It never takes the GIL. */
static inline const char* rc_error(const rc_writer* writer) { return writer->api->error(); }

/* Returns 0 for RC_OK. Otherwise it takes the GIL for a moment, sets the Python exception for this thread's
 * last failure, and returns -1. In a thread that Python did not start, use rc_error. */
static inline int rc_check(const rc_writer* writer, int status) {
  if (status == RC_OK) return 0;
  writer->api->raise_error(status);
  return -1;
}

#ifdef __cplusplus
}
#endif

#endif

/* Exports the header's inline functions, so that ctypes can call them as a C simulator would. */
#include "replaycore.h"

rc_writer* driver_open(PyObject* buffer, const rc_field* fields, size_t count) {
  return rc_open(buffer, fields, count);
}
rc_writer* driver_open_as_next_version(rc_writer* writer, PyObject* buffer) {
  return writer->api->open(RC_API_VERSION + 1, buffer, NULL, 0);
}
void driver_close(rc_writer* writer) { rc_close(writer); }
int driver_add(rc_writer* writer, const rc_step* step, uint64_t stream, double timeout) {
  return rc_add(writer, step, stream, timeout);
}
int driver_end_episode(rc_writer* writer, uint64_t stream, double timeout) {
  return rc_end_episode(writer, stream, timeout);
}
const char* driver_error(rc_writer* writer) { return rc_error(writer); }
int driver_check(rc_writer* writer, int status) { return rc_check(writer, status); }

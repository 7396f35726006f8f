// Entry points for the log.
#include "api/boundary.hpp"
#include "hipdnn_ext.h"
#include "plugins/registry.hpp"
#include "support/log.hpp"
#include "support/log_callbacks.hpp"

using namespace hipdnn;

namespace {

void check_level(hipdnnSeverity_t level) {
  if (unsigned(level) > HIPDNN_SEV_OFF) invalid(int(level), " is not a hipdnnSeverity_t");
}

}  // namespace

hipdnnStatus_t hipdnnBackendSetGlobalLogLevel_ext(hipdnnSeverity_t level) {
  return guarded([&] {
    check_level(level);
    set_log_level(level);
    pass_log_level_to_plugins();
  });
}

hipdnnStatus_t hipdnnBackendGetGlobalLogLevel_ext(hipdnnSeverity_t* level) {
  return guarded([&] { *non_null(level, "level") = log_level(); });
}

hipdnnStatus_t hipdnnSetUserLogCallback_ext(hipdnnUserLogCallback_t callback,
                                            hipdnnSeverity_t minLevel, hipdnnLogCallbackMode_t mode,
                                            hipdnnUserLogCallbackHandle_t user) {
  return guarded([&] {
    if (!callback || !user) invalid("neither the callback nor its user pointer may be null");
    check_level(minLevel);
    if (unsigned(mode) > HIPDNN_LOG_CALLBACK_ASYNC)
      invalid(int(mode), " is not a hipdnnLogCallbackMode_t");
    if (minLevel == HIPDNN_SEV_OFF) {
      remove_log_callback({callback, user});
    } else {
      add_log_callback({callback, user}, minLevel, mode == HIPDNN_LOG_CALLBACK_ASYNC);
    }
  });
}

hipdnnStatus_t hipdnnSetLogToStderr_ext(bool enabled) {
  return guarded([&] { set_log_to_stderr(enabled); });
}

void hipdnnLoggingCallback_ext(hipdnnSeverity_t severity, const char* message) {
  log_from_outside(severity, message);
}

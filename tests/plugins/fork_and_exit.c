/* Forks, and then exits, while messages wait for a slow async callback, which prints them. */
#include <hipdnn_backend.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static void print_slowly(void* user, hipdnnSeverity_t severity, const char* message) {
  char line[32];
  usleep(1000);
  if (write(STDOUT_FILENO, line, snprintf(line, sizeof line, "%s\n", message)) < 0) _exit(1);
}

static void say(const char* message) {
  for (int i = 0; i < 20; ++i) hipdnnLoggingCallback_ext(HIPDNN_SEV_WARN, message);
}

int main(void) {
  int status = 0;
  hipdnnBackendSetGlobalLogLevel_ext(HIPDNN_SEV_WARN);
  hipdnnSetUserLogCallback_ext(print_slowly, HIPDNN_SEV_WARN, HIPDNN_LOG_CALLBACK_ASYNC, &status);
  say("before");
  const pid_t child = fork();
  if (child) waitpid(child, &status, 0);
  say(child ? "parent" : "child");
  return status != 0;
}

// Sets the wall clock of a Rust program back by two years, when it is preloaded.
//
// libfaketime would also move the deadlines that librdkafka computes for its waits, which then time out at once.
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
  int result = syscall(SYS_clock_gettime, clock, time);
  if (result == 0 && clock == CLOCK_REALTIME) time->tv_sec -= 730 * 24 * 3600;
  return result;
}

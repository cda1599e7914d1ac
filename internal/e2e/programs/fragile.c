// fragile catches SIGTERM from the start, but hangs for good if the signal comes in
// its first two seconds. Later it exits with 0. It prints "got" for each signal.
#include <signal.h>
#include <unistd.h>

static volatile sig_atomic_t started, hung;

static void finish_starting(int sig) { started = 1; }

static void got(int sig) {
	if (write(1, "got\n", 4) != 4)
		_exit(3);
	if (started && !hung)
		_exit(0);
	hung = 1;
}

int main(void) {
	signal(SIGTERM, got);
	signal(SIGALRM, finish_starting);
	alarm(2);
	for (;;)
		pause();
}

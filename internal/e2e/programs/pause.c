// pause waits until SIGTERM, then exits with 0. It is the sandbox's process,
// and any container that only has to run.
#include <signal.h>
#include <unistd.h>

static void quit(int sig) { _exit(0); }

int main(void) {
	signal(SIGTERM, quit);
	for (;;)
		pause();
}

// logger tick COUNT prints the time in nanoseconds, every 20 ms.
// logger flood LINES PER_WRITE writes lines of 100 bytes, and says on standard error how many nanoseconds that took.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static long long now(void) {
	struct timespec t;
	clock_gettime(CLOCK_REALTIME, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

int main(int argc, char **argv) {
	int count = atoi(argv[2]);
	if (strcmp(argv[1], "tick") == 0) {
		for (; count > 0; count--) {
			usleep(20000);
			dprintf(1, "tick %lld\n", now());
		}
		return 0;
	}
	int per_write = atoi(argv[3]), size = 100 * per_write;
	char *lines = memset(malloc(size), 'x', size);
	for (int i = 1; i <= per_write; i++) lines[100 * i - 1] = '\n';
	long long began = now();
	for (; count > 0; count -= per_write)
		if (write(1, lines, size) != size) return 1;
	dprintf(2, "%lld", now() - began);
}

// The smallest web app: it takes so little time that what is measured is the platform.
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

int main(void) {
	static const char answer[] = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok";
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(getenv("PORT")))};
	int server = socket(AF_INET, SOCK_STREAM, 0);
	if (bind(server, (struct sockaddr *)&address, sizeof address) || listen(server, 128)) return 1;
	for (;;) {
		char request[4096];
		int client = accept(server, 0, 0);
		if (read(client, request, sizeof request) > 0 && write(client, answer, sizeof answer - 1) < 0) return 1;
		close(client);
	}
}

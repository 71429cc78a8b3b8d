/* An LD_PRELOAD library that logs and refuses IP traffic and name lookups, native code's included.
 * NETWORK_GUARD_LOG names the log. With NETWORK_GUARD_LOOPBACK set, 127.0.0.1 is allowed, except DNS. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))
#define DNS_PORT 53

static int refuse_host(const char *call, const char *host, int port) {
  if (getenv("NETWORK_GUARD_LOOPBACK") && !strcmp(host, "127.0.0.1") && port != DNS_PORT) return 0;
  int log_fd = open(getenv("NETWORK_GUARD_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0600);
  dprintf(log_fd, "%s %s %d\n", call, host, port);
  close(log_fd);
  errno = ENETUNREACH;
  return 1;
}

static int refuse_address(const char *call, const struct sockaddr *address) {
  if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return 0;
  const struct sockaddr_in *v4 = (const void *)address;
  const struct sockaddr_in6 *v6 = (const void *)address;
  int is_v4 = address->sa_family == AF_INET;
  char host[INET6_ADDRSTRLEN];
  inet_ntop(address->sa_family, is_v4 ? (void *)&v4->sin_addr : (void *)&v6->sin6_addr, host, sizeof host);
  return refuse_host(call, host, ntohs(is_v4 ? v4->sin_port : v6->sin6_port));
}

int connect(int fd, const struct sockaddr *address, socklen_t length) {
  return refuse_address("connect", address) ? -1 : NEXT(connect)(fd, address, length);
}

ssize_t sendto(int fd, const void *data, size_t size, int flags, const struct sockaddr *address,
               socklen_t length) {
  return refuse_address("sendto", address) ? -1 : NEXT(sendto)(fd, data, size, flags, address, length);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
  return refuse_address("sendmsg", message->msg_name) ? -1 : NEXT(sendmsg)(fd, message, flags);
}

int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags) {
  for (unsigned index = 0; index < count; index++)
    if (refuse_address("sendmmsg", messages[index].msg_hdr.msg_name)) return -1;
  return NEXT(sendmmsg)(fd, messages, count, flags);
}

int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                struct addrinfo **result) {
  if (host && refuse_host("getaddrinfo", host, 0)) return EAI_FAIL;
  return NEXT(getaddrinfo)(host, service, hints, result);
}

struct hostent *gethostbyname(const char *host) {
  return refuse_host("gethostbyname", host, 0) ? NULL : NEXT(gethostbyname)(host);
}

int gethostbyname_r(const char *host, struct hostent *entry, char *buffer, size_t size,
                    struct hostent **result, int *error) {
  if (!refuse_host("gethostbyname_r", host, 0))
    return NEXT(gethostbyname_r)(host, entry, buffer, size, result, error);
  *result = NULL;
  *error = NO_RECOVERY;
  return ENETUNREACH;
}

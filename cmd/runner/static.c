// The runner needs none of these, so each fails in the way that its callers
// expect. static.go says why they are replaced.

#include <errno.h>
#include <grp.h>
#include <netdb.h>
#include <pwd.h>
#include <stddef.h>

// SQLite would load extensions with this.
void *__wrap_dlopen(const char *file, int mode) { return NULL; }

// Package net has its own resolver, which main.go chooses.
int __wrap_getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
	return EAI_FAIL;
}

// Package archive/tar links the rest, for the names of files' owners.

int __wrap_getpwnam_r(const char *name, struct passwd *user, char *buf, size_t size, struct passwd **found) {
	*found = NULL;
	return ENOSYS;
}

int __wrap_getpwuid_r(uid_t id, struct passwd *user, char *buf, size_t size, struct passwd **found) {
	*found = NULL;
	return ENOSYS;
}

int __wrap_getgrnam_r(const char *name, struct group *group, char *buf, size_t size, struct group **found) {
	*found = NULL;
	return ENOSYS;
}

int __wrap_getgrgid_r(gid_t id, struct group *group, char *buf, size_t size, struct group **found) {
	*found = NULL;
	return ENOSYS;
}

int __wrap_getgrouplist(const char *name, gid_t first, gid_t *groups, int *count) {
	*count = 0;
	return -1;
}

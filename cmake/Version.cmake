# The public header is the one place that states the version.
file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/../include/fastattn/core.h FASTATTN_VERSION
     REGEX "^#define FASTATTN_VERSION_")
list(TRANSFORM FASTATTN_VERSION REPLACE ".* " "")
list(JOIN FASTATTN_VERSION "." FASTATTN_VERSION)

/* URLs, which may stand where the path of an archive does. */
#pragma once

#include "base/util.h"

/* Before the path of a folder with saves that never reached their bucket. */
#define URL_UNSENT "unsent://"

bool path_is_url(const char *path);
/* Takes the user, the password and the query out of each HTTP URL in a text, as they may be secret.
 */
void url_redact(char *text);

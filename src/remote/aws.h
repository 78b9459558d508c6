/* The endpoint, the region and the credentials, from where the AWS tools take them. */
#pragma once

#include "base/util.h"

enum { AWS_WORD_MAX = 256, AWS_TOKEN_MAX = 8192 };

struct aws_credentials {
    char key[AWS_WORD_MAX]; /* Empty for none: requests are then not signed. */
    char secret[AWS_WORD_MAX];
    char token[AWS_TOKEN_MAX];
    int64_t expiry; /* Nanoseconds since 1970, or 0. */
};

struct aws_profile {
    char name[AWS_WORD_MAX];
    char config[PATH_MAX], credentials[PATH_MAX]; /* The two files. */
    char region[AWS_WORD_MAX];
    char endpoint[PATH_MAX]; /* Empty for AWS itself. */
    char certificates[PATH_MAX];
};

int aws_profile_load(struct aws_profile *profile);
/* It looks anew each time, and may run the profile's credential_process. */
int aws_credentials_load(const struct aws_profile *profile, struct aws_credentials *credentials);

AC_INIT([epochfs], [1.1.0])
AC_CONFIG_SRCDIR([include/epochfs.h])
AC_CONFIG_AUX_DIR([.aux])
AC_CONFIG_MACRO_DIRS([.aux])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

PKG_CHECK_MODULES([DEPS], [libxxhash >= 0.8 libzstd >= 1.4 zlib jansson libdeflate libisal])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_ARG_ENABLE([fuse],
  [AS_HELP_STRING([--disable-fuse], [build without libfuse: everything but mounting])])
AS_IF([test "$enable_fuse" != no],
  [PKG_CHECK_MODULES([FUSE], [fuse3 >= 3.10], [],
    [AC_MSG_ERROR([libfuse 3.10 or later is missing; install it (libfuse3-dev on Debian),
or use --disable-fuse to build everything but mounting])])])
AM_CONDITIONAL([HAVE_FUSE], [test "$enable_fuse" != no])

# Only its headers are needed here, since it is loaded when a URL is first opened.
AC_ARG_WITH([curl],
  [AS_HELP_STRING([--without-curl], [build without libcurl: everything but URLs])])
AS_IF([test "$with_curl" != no],
  [PKG_CHECK_MODULES([CURL], [libcurl >= 7.75], [AC_SEARCH_LIBS([dlopen], [dl])],
    [AC_MSG_ERROR([libcurl 7.75 or later is missing; install it (libcurl4-openssl-dev on Debian),
or use --without-curl to build everything but URLs])])])
AM_CONDITIONAL([HAVE_CURL], [test "$with_curl" != no])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WERROR=-Werror])
AC_SUBST([WERROR])

PKG_INSTALLDIR
AC_CONFIG_FILES([Makefile epochfs.pc:src/epochfs.pc.in])
AC_OUTPUT

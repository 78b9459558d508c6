ACLOCAL_AMFLAGS = -I .aux

AM_CPPFLAGS = -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -I$(top_srcdir)/include -I$(top_srcdir)/src \
	$(DEPS_CFLAGS) $(FUSE_CFLAGS) $(CURL_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	$(WERROR)

include_HEADERS = include/epochfs.h
pkgconfig_DATA = epochfs.pc
bin_PROGRAMS =
check_PROGRAMS =
TESTS =
EXTRA_DIST = README.md .ci .clang-format .clang-tidy .gitignore .mypy.ini .ruff.toml

# Every layer, with its symbols visible: the program and the C tests link this.
noinst_LTLIBRARIES = libcore.la
libcore_la_SOURCES =
libcore_la_LIBADD = $(DEPS_LIBS) -lm
UNIT_LIBS = libcore.la $(CMOCKA_LIBS)

lib_LTLIBRARIES = libepochfs.la
libepochfs_la_SOURCES =
libepochfs_la_LIBADD = libcore.la
# When functions are added, raise the first and the last number: the soname then stays.
libepochfs_la_LDFLAGS = -version-info 4:0:3 -export-symbols-regex '^epochfs_'

# The layers, from the bottom up. scripts/lint reads their order from here.
include src/base/local.am
include src/io/local.am
include src/remote/local.am
include src/log/local.am
include src/codec/local.am
include src/store/local.am
include src/checkpoint/local.am
include src/formats/local.am
include src/convert/local.am
include src/content/local.am
include src/tree/local.am
include src/saves/local.am
include src/prune/local.am
include src/audit/local.am
include src/thin/local.am
include src/source/local.am
include src/views/local.am
include src/diff/local.am
include src/api/local.am
include src/copy/local.am
include src/fuse/local.am
include src/cli/local.am

include man/local.am
include tests/local.am

# Scripts, Python, tests and pages need no list: the tarball takes all that a build did not put there.
dist-hook:
	cd $(srcdir) && find man scripts src/python tests \
		\( -name '.?*' -o -name __pycache__ \) -prune -o -type f \
		! -name '*.o' ! -name '*.lo' ! -name '*.log' ! -name '*.trs' -print | \
		tar -cf - -T - | tar -xf - --skip-old-files -C '$(abs_builddir)/$(distdir)'
	cd $(distdir) && rm -f $(check_PROGRAMS)

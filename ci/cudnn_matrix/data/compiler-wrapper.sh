#!/bin/sh
# Stands first on PATH under the name of a C or C++ compiler, and calls the real one.
#
#   CUDNN_MATRIX_REDIRECT  folders, with colons between, that give way to CUDA_HOME in arguments
#   CUDNN_MATRIX_TRACE     a folder that gets each call's arguments, and the headers that it read
#   CUDNN_MATRIX_CCACHE    the compiler cache

set -f
IFS=:
path=
for folder in $PATH; do
  [ -e "$folder/compiler-wrapper.sh" ] || path=${path:+$path:}$folder
done
PATH=$path

redirect=${CUDNN_MATRIX_REDIRECT-}
# Another toolkit's nvcc keeps its own headers, so that the escape is seen for what it is.
# nvcc gives itself away by the folder that it puts first in LD_LIBRARY_PATH.
case " $* " in
  *-D__CUDACC_VER_MAJOR__=*)
    [ "$LD_LIBRARY_PATH" != "${LD_LIBRARY_PATH#"$CUDA_HOME"/bin/}" ] || redirect= ;;
esac

compiles='' lists='' list='' output='' previous=''
for word do
  shift
  for folder in $redirect; do
    case $word in
      *"$folder" | *"$folder"/*) word=${word%%"$folder"*}$CUDA_HOME${word#*"$folder"} ;;
    esac
  done
  case $word in
    -c) compiles=1 ;;
    -MD | -MMD) lists=1 word=-MD ;;
    -M | -MM | -Wp,-M*) lists=1 ;;
    -MF?*) list=${word#-MF} ;;
  esac
  case $previous in
    -MF) list=$word ;;
    -o) output=$word ;;
  esac
  previous=$word
  set -- "$@" "$word"
done

[ -d "${CUDNN_MATRIX_TRACE-}" ] || exec "${0##*/}" "$@"
record=$(mktemp "$CUDNN_MATRIX_TRACE/call.XXXXXXXX") || exit
printf '%s\0' "$PWD" "$@" > "$record"

unset SUNPRO_DEPENDENCIES
[ -z "${CUDNN_MATRIX_CCACHE-}" ] || unset CCACHE_DISABLE
if [ -n "$lists" ]; then
  ${CUDNN_MATRIX_CCACHE:+"$CUDNN_MATRIX_CCACHE"} "${0##*/}" "$@" || exit
  list=${list:-${output%.*}.d}
  [ ! -f "$list" ] || cp "$list" "$record.d"
elif [ -n "$compiles" ] && [ -n "$output" ]; then
  exec ${CUDNN_MATRIX_CCACHE:+"$CUDNN_MATRIX_CCACHE"} "${0##*/}" "$@" -MD -MF "$record.d"
else
  # There may be several sources. GCC appends to this list, but ccache must not meet it.
  CCACHE_DISABLE=1 SUNPRO_DEPENDENCIES="$record.d" \
    CC_PRINT_HEADERS=1 CC_PRINT_HEADERS_FILE="$record.d" exec "${0##*/}" "$@"
fi

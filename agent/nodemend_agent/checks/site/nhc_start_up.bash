# Every bash script that runs as part of an nhc check reads this file first, through BASH_ENV. See nhc.py.
case ${0##*/} in
  # These helpers drain, resume or reboot the node, and a site's check may call one by its path.
  node-mark-*) exit 0 ;;
  *nhc*)
    eval "$NODEMEND_NHC_GUARD"
    # With -a, nhc 1.4 passes over a check that is not installed, and exits with 0.
    command_not_found_handle() {
      echo "$0: $1: command not found" >&2
      if [[ $NHC_CHECK_ALL == 1 && $1 == "${CHECK%% *}" ]]; then
        echo "Health check failed:  Check $CHECK returned 127" >&"${NHC_FD_OUT:-1}"
      fi
      return 127
    }
    ;;
esac

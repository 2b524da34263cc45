# Sourced by the other scripts, from the project's root. Creates and activates the virtualenv.
#   PYTHON       the interpreter (default: python3.14, after .python-version, or else a newer one)
#   VENV         the environment's directory (default: .venv)
#   ACCELERATOR  cpu, cuda, cuda12, cuda13 or tpu (default: what this host has)

python_version=$(< .python-version)

is_supported_python() {
  "$1" -c "import sys; sys.exit(sys.version_info < (${python_version/./, }))" 2>/dev/null
}

# TFDS installs only on the version in .python-version, so that one comes first.
find_python() {
  local candidate
  for candidate in "python$python_version" python3.15 python3 python; do
    if is_supported_python "$candidate"; then
      echo "$candidate"
      return
    fi
  done
}

# CUDA 13 needs driver 580 and compute capability 7.5 on every GPU. If unknown, CUDA 12 is safe.
detect_cuda_version() {
  { nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null || true; } |
    LC_ALL=C awk -F, '$1 + 0 >= 580 && $2 + 0 >= 7.5 { count++ }
      END { print (NR && count == NR ? "cuda13" : "cuda12") }'
}

# Prints cuda12 or cuda13 if the environment in $1 has that JAX plugin.
get_installed_cuda_version() {
  local plugin
  for plugin in "$1"/lib/python*/site-packages/jax_cuda1[23]_plugin; do
    if [[ -d $plugin ]]; then
      basename "$plugin" | cut -d_ -f2
      return
    fi
  done
}

# Prints the requirement for JAX. The environment in $1 keeps its CUDA version, as the two conflict.
select_jax_build() {
  local accelerator=${ACCELERATOR:-$(detect_accelerator)} installed
  installed=$(get_installed_cuda_version "$1")
  case $accelerator in
    cpu) echo jax ;;
    tpu) echo 'jax[tpu]' ;;
    cuda) echo "jax[${installed:-$(detect_cuda_version)}]" ;;
    cuda12 | cuda13)
      if [[ ${installed:-$accelerator} != "$accelerator" ]]; then
        echo "error: $1 has $installed, not $accelerator. Delete it, or name another directory in VENV." >&2
        return 2
      fi
      echo "jax[$accelerator]" ;;
    *) echo "error: ACCELERATOR must be cpu, cuda, cuda12, cuda13 or tpu." >&2; return 2 ;;
  esac
}

detect_accelerator() {
  if [[ ${JAX_PLATFORMS:-} == cpu ]]; then
    echo cpu
  elif nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then
    echo cuda
  elif has_tpu; then
    echo tpu
  else
    echo cpu
  fi
}

# TPU chips have Google's PCI vendor id. Its virtual disks and network cards have other device ids.
has_tpu() {
  local device
  for device in "${PCI_DEVICES:-/sys/bus/pci/devices}"/*; do
    if grep -qs 0x1ae0 "$device/vendor" && grep -qsE '0x00(27|56|5e|62|63|6f|76|7c|83)' "$device/device"; then
      return 0
    fi
  done
  return 1
}

# Arguments are requirement files. Each is installed again only after it changes.
activate_environment() {
  local python venv=${VENV:-.venv} jax_requirement file expected_stamp
  if [[ ! -f $venv/bin/activate ]]; then
    python=${PYTHON:-$(find_python)}
    if ! is_supported_python "$python"; then
      echo "error: Python $python_version or newer is needed. Install it, as with 'uv python install $python_version', or name it in PYTHON." >&2
      exit 2
    fi
    "$python" -m venv "$venv"
  elif ! is_supported_python "$venv/bin/python"; then
    echo "error: $venv has an older Python than $python_version. Delete it, or name another directory in VENV." >&2
    exit 2
  fi
  source "$venv/bin/activate"

  jax_requirement=$(select_jax_build "$venv") || exit 2
  for file in "$@"; do
    expected_stamp="$jax_requirement $(cksum < "$file")"
    if [[ $(cat "$venv/$file.installed" 2>/dev/null) != "$expected_stamp" ]]; then
      echo "Installing $file, with $jax_requirement, into $venv" >&2
      python -m pip install --quiet --requirement "$file" "$jax_requirement"
      echo "$expected_stamp" > "$venv/$file.installed"
    fi
  done
}

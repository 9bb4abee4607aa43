# tools/plugin-package.sh passes the version. The plugin loads only in the Slurm release, such as 24.11,
# that it was built against.
%{!?slurm_release: %global slurm_release %(rpm -q --queryformat '%%{VERSION}' slurm-devel | cut -d. -f1,2)}

Name:           rebatch-slurm-plugin
Version:        %{rebatch_version}
Release:        1.slurm%{slurm_release}%{?dist}
Summary:        GPU reservations and memory limits for Slurm jobs
License:        Unspecified
Source0:        rebatch-%{version}.tar.gz
BuildRequires:  cmake >= 3.20, make, gcc-c++ >= 11, libstdc++-static, pkgconf-pkg-config
BuildRequires:  fmt-devel, json-devel, slurm-devel
Requires:       slurm >= %{slurm_release}, slurm < %{slurm_release}.99

# The program that loads the plugin supplies the symbols of Slurm.
%undefine _strict_symbol_defs_build

%description
A SPANK plugin that adds --rebatch-gpus and --rebatch-gpu-mem to sbatch, salloc and srun.

%prep
%setup -q -n rebatch-%{version}

%build
cmake -B build -DREBATCH_LAUNCHER=OFF -DREBATCH_TRAINERS=OFF -DCMAKE_BUILD_TYPE=RelWithDebInfo \
  -DCMAKE_INSTALL_PREFIX=%{_prefix} -DCMAKE_INSTALL_LIBDIR=%{_lib}
cmake --build build %{?_smp_mflags}

%install
DESTDIR=%{buildroot} cmake --install build
install -D -m 644 %{buildroot}%{_datadir}/rebatch/rebatch.conf \
  %{buildroot}%{_sysconfdir}/slurm/plugstack.conf.d/rebatch.conf

%files
%doc docs/administrator.md
%{_libdir}/rebatch
%{_datadir}/rebatch
%config(noreplace) %{_sysconfdir}/slurm/plugstack.conf.d/rebatch.conf

# The jobs' libraries for `snakemake --sdm conda`. The package itself comes from where Snakemake runs.
# conda-forge has no numba for Python 3.15, so pip installs the libraries.
channels:
  - conda-forge
dependencies:
  - python =3.15
  - pip
  - pip:
      - annotated-types>=0.7
      - cloudpickle>=3.1,<4
      - gymnasium>=1.4,<1.5
      - jinja2>=3.1
      - matplotlib>=3.11
      - netCDF4>=1.7
      - numba>=0.68.1,<0.69
      - numpy>=2.5
      - packaging>=25
      - pandas>=3.1
      - platformdirs>=4
      - pydantic>=2.14
      - pyyaml>=6
      - scipy>=1.18
      - threadpoolctl>=3.5
      - torch>=2.10
      - tqdm>=4.66
      - xarray>=2026.9

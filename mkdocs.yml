site_name: uace
site_description: Find out what an image classifier relies on
site_dir: build/site
strict: true
# Pages are plain files, so the site also opens from a folder.
use_directory_urls: false
hooks: [tools/site_hooks.py]

theme:
  name: material
  # The theme's fonts would come from another host.
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
extra:
  generator: false
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - Tutorial: tutorial.md
  - Guides:
      - Audits and repair: audits.md
      - Explaining by concepts: concepts.md
      - Gating in CI: gates.md
      - Attributions: attributions.md
      - Inputs: inputs.md
      - Using the API: api.md
      - Running the service: service.md
  - Background:
      - The numbers: numbers.md
      - Methods: methods.md
      - Evidence: evidence.md
  - Reference:
      - Commands: reference/commands.md
      - Python: reference/python.md
      - Routes: reference/routes.md
      - Options: reference/options.md
      - Reports: reference/report.md
      - Settings: reference/settings.md
      - Errors and warnings: reference/codes.md
  - Project:
      - Development: development.md
      - Changelog: CHANGELOG.md

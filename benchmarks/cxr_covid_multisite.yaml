# COVID-19 from a chest X-ray and its note, by country (COVID-19 Image Data Collection).
# The notes were written with the diagnosis known, so this shows only that real files go through.
name: cxr_covid_multisite
data:
  path: data/cxr_covid_multisite
  stays: index.csv
  columns: {subject_id: split_group}  # one patient was published under two ids
  derive:
    stay_id: replace(file, 'images/', '')
  recordings:
    - {file: metadata.csv, kind: image, columns: {stay_id: filename, path: filename}, pattern: "images/{}"}
    - {file: metadata.csv, kind: text, columns: {stay_id: filename, text: clinical_notes}}
task:
  label: covid19
hold_out: country
folds: 3  # most countries have a handful of images

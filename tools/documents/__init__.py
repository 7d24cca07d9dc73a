"""The text of PDF, Office and notebook files, for `read` and `find`.

`conversion` is the server's side. It runs `converter` in a bounded process, which picks the reader of the format:
`pdf`, `docx`, `xlsx`, `xls`, `opendocument`, `doc_and_slides` or `notebook`. Those import nothing else of the bridge,
and spell what they find through `notation` and `cells`.
"""

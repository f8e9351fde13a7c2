# yaml-language-server: $schema=../../docs/tool.schema.json
#
# A GET request. It follows GitHub's OpenAPI description of /search/issues.
name: github_search
description: Search GitHub issues and pull requests. Read-only.
integration: github
# An OAuth app needs `repo` to see private repositories, and GitHub lets that scope write too.
scopes: [repo]
check:
  path: /user
actions:
  - name: issues
    description: >-
      Find issues or pull requests. A search covers all of public GitHub unless the query has
      org:NAME or repo:OWNER/NAME.
    parameters:
      type: object
      required: [query]
      properties:
        query:
          type: string
          minLength: 1
          maxLength: 500
          description: Words and qualifiers, such as `timeout repo:acme/api state:open`.
        kind: {type: string, enum: [issue, pull-request], default: issue}
        sort:
          type: string
          enum: [created, updated, comments]
          description: Leave it out for the best match first.
        count: {type: integer, default: 5, minimum: 1, maximum: 20}
    request:
      method: GET
      path: /search/issues
      query:
        q: "is:{kind} {query}" # GitHub can refuse a search that names neither kind.
        sort: "{sort}"
        per_page: "{count}"
      headers:
        Accept: application/vnd.github+json
    result:
      records: items
      total: total_count
      fields:
        id: id
        number: number
        title: title
        state: state
        author: user.login
        labels: labels[].name
        updated: updated_at
        url: html_url
        text: body

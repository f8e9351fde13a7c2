# yaml-language-server: $schema=../../docs/tool.schema.json
#
# A POST that only reads. It follows the types of /v1/search in Notion's own JavaScript client.
# Notion has no scopes: whoever consents picks the pages to share.
name: notion_search
description: Search the Notion pages that the org has shared. Read-only.
integration: notion
check:
  path: /v1/users/me
  headers: &version
    Notion-Version: "2025-09-03"
actions:
  - name: pages
    description: Find pages by title. It neither searches nor returns their content.
    parameters:
      type: object
      properties:
        query:
          type: string
          maxLength: 200
          description: Words of the title. Leave it out to list pages.
        count: {type: integer, default: 5, minimum: 1, maximum: 20}
    read_only: true
    request:
      method: POST
      path: /v1/search
      headers: *version
      body:
        query: "{query}"
        page_size: "{count}"
        filter: {property: object, value: page}
    result:
      records: results
      fields:
        id: id
        # The title's property may have any name, and its text comes in pieces.
        title: join('', values(properties || `{}`)[?type == 'title'].title[].plain_text)
        edited: last_edited_time
        url: url

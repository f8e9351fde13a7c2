# yaml-language-server: $schema=../../docs/tool.schema.json
#
# A Nango action, which finds the company id that QuickBooks wants in the path. Enable or deploy
# `list-invoices` on the integration first: this file follows version 1.0.1 of
# integrations/quickbooks/actions/list-invoices.ts in NangoHQ/integration-templates.
# There is no check, since a check's path cannot hold the company id.
# Nango's free self-hosted edition runs no actions.
name: quickbooks_invoices
description: Read the org's invoices in QuickBooks Online. Read-only.
integration: quickbooks
# QuickBooks lets this scope write too.
scopes: [com.intuit.quickbooks.accounting]
actions:
  - name: list
    description: List invoices. After a full page, ask for the next.
    parameters:
      type: object
      properties:
        limit: {type: integer, default: 20, minimum: 1, maximum: 50}
        cursor:
          type: string
          pattern: "^[1-9][0-9]{0,8}$"
          description: The position to start at. After the first 20 invoices, it is "21".
    read_only: true
    nango_action: list-invoices
    result:
      records: items
      fields:
        id: id
        number: doc_number
        customer: customer_name
        date: txn_date
        due: due_date
        total: total_amount
        balance: balance
      max_records: 50
      max_chars: 200

-- name: AddSale :exec
INSERT INTO sales (sku) VALUES (?);
